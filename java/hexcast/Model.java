package hexcast;

import java.io.File;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;

/**
 * A bundle, open on a device. hexcast.h has the details of each call.
 *
 * <p>Calls block, so keep them off the main thread. Any thread may use a model. Requests run together, and other calls
 * one at a time; {@link #cancel}, {@link #describe} and {@link #close} may come at any time. Callbacks run on the
 * calling thread, and what they throw
 * comes out of the call. Any other failure is a {@link HexcastException}.
 */
public final class Model implements AutoCloseable {
  public enum Device { AUTO, HTP, HYBRID, CPU, SIM }

  public enum Power { BURST, BALANCED, SAVER }

  /** What ended an answer. */
  public enum Ending { MODEL, LIMIT, CONTEXT, CALLBACK, CANCEL }

  /** A field means what the flag of its name does, and null or 0 is its default. */
  public static final class Options {
    /** The folder of QNN's libraries: in an Android app, its nativeLibraryDir. */
    public File qnn;
    public Device device;
    public String soc;
    public Power power;
    public final List<String> opPackages = new ArrayList<>();
    public int threads;
    public int context;
    public File promptCache;
    public int parallel;
    /** What a user should know, such as a restart of the NPU or a move to the CPU. */
    public Consumer<String> onNotice;
    /** What -v shows, with QNN's own log. */
    public Consumer<String> onLog;
  }

  public static final class GenerateOptions {
    /** For temperature, topK and topP: what the model's authors chose, or else 0.7, 40 and 0.95. */
    public static final int MODELS_OWN = -1000;

    /** -1 for no limit; 0 only reads the prompt into the cache. */
    public int maxTokens = -1;
    public float temperature = MODELS_OWN;
    public int topK = MODELS_OWN;
    public float topP = MODELS_OWN;
    /** 0 for the model's own; -1 keeps all. */
    public float minP;
    /** 0 for the model's own; 1 is none. */
    public float repetitionPenalty;
    /** -1 for a random one. */
    public long seed = -1;
    /** A JSON object, such as {"enable_thinking": false}. */
    public String templateVariables;
  }

  @FunctionalInterface
  public interface Listener {
    /** Gets one or more whole characters, and returns whether to go on. */
    boolean onText(String piece);
  }

  public static final class Message {
    public final String role;
    public final String text;

    Message(String role, String text) {
      this.role = role;
      this.text = text;
    }
  }

  public static final class Answer {
    public final String text;
    public final int[] tokens;
    public final int promptTokens;
    /** Those of the prompt that did not have to be run again. */
    public final int cachedTokens;
    public final Ending ending;

    Answer(String text, int[] tokens, int promptTokens, int cachedTokens, Ending ending) {
      this.text = text;
      this.tokens = tokens;
      this.promptTokens = promptTokens;
      this.cachedTokens = cachedTokens;
      this.ending = ending;
    }
  }

  /** One of the sizes that an ONNX model was compiled for. Its tensors have no values. */
  public static final class Size {
    public final List<Tensor> inputs;
    public final List<Tensor> outputs;

    Size(List<Tensor> inputs, List<Tensor> outputs) {
      this.inputs = inputs;
      this.outputs = outputs;
    }
  }

  public static final class Description {
    public final String name;
    /** Where it runs now: never AUTO. */
    public final Device device;
    public final boolean emulated;
    /** In tokens; 0 for a model that takes tensors. */
    public final int context;
    /** Empty for a language model. */
    public final List<Size> sizes;

    Description(String name, Device device, boolean emulated, int context, List<Size> sizes) {
      this.name = name;
      this.device = device;
      this.emulated = emulated;
      this.context = context;
      this.sizes = sizes;
    }
  }

  public static final class Ranked {
    /** Among the documents. */
    public final int index;
    /** From 0 to 1. */
    public final double score;

    Ranked(Object result) {
      index = ((Number) Json.at(result, "index")).intValue();
      score = ((Number) Json.at(result, "relevance_score")).doubleValue();
    }
  }

  private final Consumer<String> onNotice;
  private final Consumer<String> onLog;
  private final long handle;
  private volatile boolean closed;

  public static String version() {
    return Call.version();
  }

  public Model(File bundle) {
    this(bundle, new Options());
  }

  public Model(File bundle, Options options) {
    onNotice = options.onNotice;
    onLog = options.onLog;
    Call call = new Call(onNotice, onLog);
    handle = call.open(Call.name(bundle), Call.name(options.qnn), Call.name(options.device), Call.name(options.soc),
        Call.name(options.power), options.opPackages.stream().map(Call::name).toArray(byte[][]::new), options.threads,
        options.context, onLog != null, Call.name(options.promptCache), options.parallel);
    if (call.failed()) Call.close(handle);
    call.rethrow();
  }

  public Description describe() {
    return call(call -> call.describe(handle)).description;
  }

  /** Gives a route of the server its JSON, or null if it takes none, and returns its response, or a stream's last event. */
  public String request(String route, String json) {
    String last = null;
    try (Events events = stream(route, json)) {
      for (String event : events) last = event;
    }
    return last;
  }

  /** The same, for a request that asks for a stream. */
  public Events stream(String route, String json) {
    long[] stream = new long[1];
    try {
      call(call -> stream[0] = call.start(handle, Call.name(route), json == null ? null : Call.utf8(json)));
    } catch (Throwable failure) {
      Call.end(stream[0]);
      throw failure;
    }
    return new Events(this, stream[0]);
  }

  public Chat newChat() {
    return new Chat(this);
  }

  /** A unit vector for each text. */
  public float[][] embed(List<String> texts) {
    List<?> data = (List<?>) ask("/v1/embeddings", "data", "input", texts);
    float[][] vectors = new float[data.size()][];
    for (int i = 0; i < vectors.length; i++) {
      List<?> numbers = (List<?>) Json.at(data, i, "embedding");
      vectors[i] = new float[numbers.size()];
      for (int j = 0; j < numbers.size(); j++) vectors[i][j] = ((Number) numbers.get(j)).floatValue();
    }
    return vectors;
  }

  /** The best first. */
  public List<Ranked> rerank(String query, List<String> documents) {
    List<Ranked> ranked = new ArrayList<>();
    for (Object result : (List<?>) ask("/v1/rerank", "results", "query", query, "documents", documents)) {
      ranked.add(new Ranked(result));
    }
    return ranked;
  }

  /** Takes the bytes of a file. */
  public String transcribe(byte[] recording) {
    return (String) ask("/v1/audio/transcriptions", "text", "file", Base64.getEncoder().encodeToString(recording));
  }

  public int[] tokenize(String text) {
    return ((List<?>) ask("/tokenize", "tokens", "prompt", text)).stream().mapToInt(id -> ((Number) id).intValue()).toArray();
  }

  private Object ask(String route, String wanted, Object... fields) {
    return Json.at(Json.parse(request(route, Json.write(Json.object(fields)))), wanted);
  }

  /** The role is "system", "developer", "user", "assistant" or "tool". */
  public void addMessage(String role, String text) {
    call(call -> call.addMessage(handle, Call.name(role), Call.utf8(text)));
  }

  /** A copy. */
  public List<Message> messages() {
    return call(call -> call.getMessages(handle)).messages;
  }

  public void removeMessages(int first, int count) {
    if (first < 0 || count < 0) throw HexcastException.badArgument("a number is negative", "count the messages from 0");
    call(call -> call.removeMessages(handle, first, count));
  }

  /** Forgets the messages and empties the cache. */
  public void reset() {
    call(call -> call.reset(handle));
  }

  /** Answers from now on with one of the LoRA adapters that the bundle was compiled with; null for none. */
  public void setAdapter(String name) {
    call(call -> call.setAdapter(handle, Call.name(name == null ? "" : name)));
  }

  public Answer generate(Listener listener) {
    return generate(new GenerateOptions(), listener);
  }

  /**
   * Answers the messages, and adds the answer to them as far as it got. A listener that throws ends it as one that
   * returns false does. The listener may be null.
   */
  public Answer generate(GenerateOptions options, Listener listener) {
    return respond(null, options, listener);
  }

  /** Continues a raw prompt, with no chat template, and leaves the messages alone. */
  public Answer complete(String prompt, GenerateOptions options, Listener listener) {
    return respond(Call.utf8(Objects.requireNonNull(prompt, "prompt")), options, listener);
  }

  /** Runs the size that has the inputs' types and shapes. */
  public List<Tensor> run(Tensor... inputs) {
    byte[][] names = new byte[inputs.length][];
    int[] types = new int[inputs.length];
    long[][] shapes = new long[inputs.length][];
    byte[][] data = new byte[inputs.length][];
    for (int i = 0; i < inputs.length; i++) {
      Tensor input = inputs[i];
      names[i] = Call.name(input.name);
      types[i] = input.type.ordinal() + 1;
      shapes[i] = input.shape;
      data[i] = input.data;
    }
    return call(call -> call.run(handle, names, types, shapes, data)).lists.get(0);
  }

  /** Ends the answer in progress and every request, without waiting. With none, or once the model is closed, it does nothing. */
  public void cancel() {
    Call.cancel(handle);
  }

  /**
   * Cancels a call in progress, waits for it, and frees the model. From a callback it does not wait, and the model is
   * freed as that call returns. Closing again does nothing.
   */
  @Override
  public void close() {
    closed = true;
    if (Call.close(handle) == HexcastException.Status.BUSY.code()) cancel();
  }

  private Answer respond(byte[] prompt, GenerateOptions options, Listener listener) {
    return call(call -> {
      call.listener = listener;
      call.generate(handle, prompt, options.maxTokens, options.temperature, options.topK, options.topP, options.minP,
          options.repetitionPenalty, options.seed, Call.name(options.templateVariables));
    }).answer;
  }

  Call call(Consumer<Call> work) {
    Call call = new Call(onNotice, onLog);
    try {
      work.accept(call);
    } finally {
      if (closed) Call.close(handle);
    }
    call.rethrow();
    return call;
  }
}
