package hexcast;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Consumer;

/** One call into libhexcast, which hands its results to the on... methods. src/api/java.cpp is the other half. */
final class Call {
  static {
    System.loadLibrary("hexcast");
  }

  private final Consumer<String> notices;
  private final Consumer<String> log;
  private Throwable thrown;

  Model.Listener listener;
  Model.Description description;
  Model.Answer answer;
  final List<Model.Message> messages = new ArrayList<>();
  /** A stack of JSON values. */
  final List<Object> values = new ArrayList<>();
  final List<List<Tensor>> lists = new ArrayList<>();

  Call(Consumer<String> notices, Consumer<String> log) {
    this.notices = notices;
    this.log = log;
  }

  static native String version();
  static native int close(long model);
  static native int cancel(long model);
  native long open(byte[] bundle, byte[] qnn, byte[] device, byte[] soc, byte[] power, byte[][] opPackages, int threads,
      int context, boolean logs, byte[] promptCache, int parallel);
  native long start(long model, byte[] route, byte[] body);
  native boolean next(long stream, int milliseconds);
  static native void end(long stream);
  native void parse(byte[] json);
  native void describe(long model);
  native void run(long model, byte[][] names, int[] types, long[][] shapes, byte[][] data);
  native void addMessage(long model, byte[] role, byte[] text);
  native void getMessages(long model);
  native void removeMessages(long model, int first, int count);
  native void reset(long model);
  native void setAdapter(long model, byte[] name);
  native void generate(long model, byte[] prompt, int maxTokens, float temperature, int topK, float topP, float minP,
      float repetitionPenalty, long seed, byte[] variables);

  static byte[] utf8(String text) {
    try {
      ByteBuffer encoded = UTF_8.newEncoder().encode(CharBuffer.wrap(text));
      byte[] bytes = new byte[encoded.remaining()];
      encoded.get(bytes);
      return bytes;
    } catch (CharacterCodingException e) {
      throw HexcastException.badArgument("a text holds half of a surrogate pair", "cut texts between whole characters");
    }
  }

  /** For what C reads up to a NUL. Null stays null. */
  static byte[] name(Object value) {
    if (value == null) return null;
    String text = value instanceof Enum ? value.toString().toLowerCase(Locale.ROOT) : value.toString();
    if (text.indexOf('\0') >= 0) throw HexcastException.badArgument("a name or path holds a NUL", "leave it out");
    return utf8(text);
  }

  boolean failed() {
    return thrown != null;
  }

  /** Throws the first thing that went wrong, as it is: Kotlin's callbacks throw checked exceptions too. */
  @SuppressWarnings("unchecked")
  <T extends Throwable> void rethrow() throws T {
    if (thrown != null) throw (T) thrown;
  }

  private static String text(byte[] bytes) {
    return new String(bytes, UTF_8);
  }

  private void keep(Throwable failure) {
    if (thrown == null) {
      thrown = failure;
    } else if (thrown != failure) {
      thrown.addSuppressed(failure);
    }
  }

  private boolean tell(Consumer<String> callback, byte[] line) {
    try {
      if (callback != null) callback.accept(text(line));
    } catch (Throwable failure) {
      keep(failure);
    }
    return !failed();
  }

  private boolean onNotice(byte[] line) {
    return tell(notices, line);
  }

  private boolean onLog(byte[] line) {
    return tell(log, line);
  }

  private boolean onText(byte[] piece) {
    try {
      return (listener == null || listener.onText(text(piece))) && !failed();
    } catch (Throwable failure) {
      keep(failure);
      return false;
    }
  }

  private void onFailure(int status, byte[] cause, byte[] remedy, byte[] json) {
    keep(new HexcastException(HexcastException.Status.of(status), text(cause), text(remedy), text(json)));
  }

  private void onNull() {
    values.add(null);
  }

  private void onBoolean(boolean value) {
    values.add(value);
  }

  private void onInteger(long value) {
    values.add(value);
  }

  private void onReal(double value) {
    values.add(value);
  }

  private void onString(byte[] value) {
    values.add(text(value));
  }

  private void onCollection(boolean isObject, int size) {
    List<Object> members = values.subList(values.size() - (isObject ? 2 * size : size), values.size());
    Object collection = isObject ? Json.object(members.toArray()) : new ArrayList<>(members);
    members.clear();
    values.add(collection);
  }

  private void onMessage(byte[] role, byte[] content) {
    messages.add(new Model.Message(text(role), text(content)));
  }

  private void onList() {
    lists.add(new ArrayList<>());
  }

  private void onTensor(byte[] name, int type, long[] shape, byte[] data) {
    lists.get(lists.size() - 1).add(new Tensor(text(name), Tensor.Type.values()[type - 1], shape, data));
  }

  private void onDescription(byte[] name, byte[] device, int emulated, int context) {
    List<Model.Size> sizes = new ArrayList<>();
    for (int i = 0; i < lists.size(); i += 2) sizes.add(new Model.Size(lists.get(i), lists.get(i + 1)));
    Model.Device where = Model.Device.valueOf(text(device).toUpperCase(Locale.ROOT));
    description = new Model.Description(text(name), where, emulated != 0, context, sizes);
  }

  private void onAnswer(byte[] content, int[] tokens, int promptTokens, int cachedTokens, int ending) {
    answer = new Model.Answer(text(content), tokens, promptTokens, cachedTokens, Model.Ending.values()[ending]);
  }
}
