import hexcast.Assets;
import hexcast.HexcastException;
import hexcast.HexcastException.Status;
import hexcast.Model;
import hexcast.Tensor;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;

/** Checks NAME ARGUMENTS...: runs the method of that name, and prints only what the caller is to compare. */
public final class Checks {
  static final String ODD_TEXT = "ferry \u26f4 \ud83d\ude00 \0 \u6e21";

  public static void main(String[] arguments) throws Exception {
    Checks.class.getDeclaredMethod(arguments[0], String[].class).invoke(null, (Object) arguments);
  }

  static void same(Object expected, Object found) {
    if (!Objects.deepEquals(expected, found)) throw new AssertionError(found + " is not " + expected);
  }

  static Throwable thrownBy(Callable<?> work) {
    try {
      work.call();
    } catch (Throwable thrown) {
      return thrown;
    }
    throw new AssertionError("nothing was thrown");
  }

  static void refused(Status status, String words, Callable<?> work) {
    HexcastException failure = (HexcastException) thrownBy(work);
    same(status, failure.status);
    if (!failure.reason.contains(words) || failure.remedy.isEmpty()) throw new AssertionError(failure);
  }

  static Model.GenerateOptions greedy() {
    Model.GenerateOptions options = new Model.GenerateOptions();
    options.temperature = 0;
    options.maxTokens = 12;
    return options;
  }

  static Model asked(File bundle, Model.Options options) {
    Model model = new Model(bundle, options);
    model.addMessage("user", ODD_TEXT);
    return model;
  }

  /** BUNDLE DEVICE: prints the answer, then the notices. */
  static void answer(String[] arguments) throws IOException {
    List<String> notices = new ArrayList<>();
    Model.Options options = new Model.Options();
    options.device = Model.Device.valueOf(arguments[2]);
    options.power = Model.Power.SAVER;
    options.onNotice = notices::add;
    try (Model model = asked(new File(arguments[1]), options)) {
      StringBuilder pieces = new StringBuilder();
      Model.Answer answer = model.generate(greedy(), piece -> pieces.append(piece) != null);
      same(answer.text, pieces.toString());
      same(ODD_TEXT, model.messages().get(0).text);
      same(answer.text, model.messages().get(1).text);
      same(options.device, model.describe().device);
      same(options.device == Model.Device.HTP, model.describe().emulated);
      model.removeMessages(1, 1);
      same(answer.promptTokens - 1, model.generate(greedy(), null).cachedTokens);
      model.reset();
      model.setAdapter(null);
      same(0, model.messages().size());
      String report = Arrays.toString(answer.tokens) + "\n" + notices.size() + "\n" + answer.text;
      System.out.write(report.getBytes(StandardCharsets.UTF_8));
      System.out.flush();
    }
  }

  /** BUNDLE */
  static void mishaps(String[] arguments) throws Exception {
    File bundle = new File(arguments[1]);
    refused(Status.FAILED, "cannot open the bundle", () -> new Model(new File(bundle, "missing")));
    refused(Status.BAD_ARGUMENT, "NUL", () -> new Model(new File(bundle + "\0x")));
    refused(Status.BAD_ARGUMENT, "no bundle", () -> new Model(null));

    IllegalStateException own = new IllegalStateException();
    Model.Options noisy = new Model.Options();
    noisy.soc = "SA8255";
    noisy.onNotice = line -> {
      throw own;
    };
    same(own, thrownBy(() -> new Model(bundle, noisy)));

    Model model = asked(bundle, new Model.Options());
    refused(Status.BAD_ARGUMENT, "surrogate", () -> model.complete("\ud83d", greedy(), null));
    refused(Status.TOO_LONG, "context holds 128", () -> model.complete(ODD_TEXT.repeat(50), greedy(), null));
    refused(Status.BAD_ARGUMENT, "takes text", model::run);
    refused(Status.BUSY, "another call", () -> model.generate(greedy(), piece -> model.messages() != null));
    model.removeMessages(1, 1);
    List<String> pieces = new ArrayList<>();
    same(own, thrownBy(() -> model.generate(greedy(), piece -> {
      pieces.add(piece);
      throw own;
    })));
    same(pieces, List.of(model.messages().get(1).text));
    same(Model.Ending.CALLBACK, model.complete("The", greedy(), piece -> false).ending);
    same(Model.Ending.CANCEL, model.complete("The", greedy(), piece -> {
      CompletableFuture.runAsync(model::cancel).join();
      return true;
    }).ending);

    same(Model.Ending.CANCEL, model.complete("The", greedy(), piece -> {
      model.close();
      return true;
    }).ending);
    refused(Status.BAD_ARGUMENT, "not open", model::describe);
    model.close();
    model.cancel();

    Model other = asked(bundle, new Model.Options());
    Thread closer = new Thread(other::close);
    same(Model.Ending.CANCEL, other.generate(greedy(), piece -> {
      closer.start();
      // The refusal changes once the other thread is waiting in close().
      while (((HexcastException) thrownBy(other::messages)).status == Status.BUSY) Thread.yield();
      return true;
    }).ending);
    closer.join();
    refused(Status.BAD_ARGUMENT, "not open", other::describe);
  }

  /** BUNDLE: prints the sizes, then the outputs. */
  static void tensors(String[] arguments) {
    try (Model model = new Model(new File(arguments[1]))) {
      for (Model.Size size : model.describe().sizes) System.out.println(size.inputs + " " + size.outputs);
      Tensor x = Tensor.of("x", new float[] {1, -2, 3, 0.5f}, 1, 4);
      Tensor keep = Tensor.of("keep", Tensor.Type.BOOL, ByteBuffer.wrap(new byte[] {1, 0, 7, 1}), 1, 4);
      List<Tensor> outputs = model.run(keep, x);
      System.out.println(Arrays.toString(outputs.get(0).floats()) + "\n" + Arrays.toString(outputs.get(1).longs()));
      refused(Status.BAD_ARGUMENT, "holds I64", outputs.get(1)::floats);
      refused(Status.BAD_ARGUMENT, "16 bytes, not 12", () -> model.run(Tensor.of("x", new float[3], 1, 4), keep));
      refused(Status.BAD_ARGUMENT, "rank", () -> model.run(Tensor.of("x", new float[1], new long[40]), keep));
    }
  }

  /** A folder that behaves as AssetManager does. */
  static final class FolderOfAssets {
    final File root;
    final List<String> opened = new ArrayList<>();
    String unreadable;

    FolderOfAssets(File root) {
      this.root = root;
    }

    File copy(String bundle, File folder) throws IOException {
      return Assets.copyBundle(this::list, this::open, bundle, folder);
    }

    String[] list(String path) throws IOException {
      return Objects.requireNonNullElse(new File(root, path).list(), new String[0]);
    }

    InputStream open(String path) throws IOException {
      return open(path, 2);
    }

    InputStream open(String path, int accessMode) throws IOException {
      if (path.equals(unreadable)) throw new IOException("unreadable");
      opened.add(path);
      return new FileInputStream(new File(root, path));
    }
  }

  /** ASSETS FOLDER, where the assets hold models/m.hexcast and may be changed. */
  static void assets(String[] arguments) throws IOException {
    FolderOfAssets assets = new FolderOfAssets(new File(arguments[1]));
    File folder = new File(arguments[2]);
    File copy = new File(folder, "m.hexcast");
    File manifest = new File(assets.root, "models/m.hexcast/manifest.json");
    same(copy, assets.copy("models/m.hexcast/", folder));
    new Model(copy).close();

    assets.opened.clear();
    assets.copy("models/m.hexcast", folder);
    same(List.of("models/m.hexcast/manifest.json"), assets.opened);

    Files.write(new File(copy, "weights.safetensors").toPath(), new byte[3]);
    Files.createDirectories(new File(folder, ".m.hexcast.partial/left/over").toPath());
    new Model(assets.copy("models/m.hexcast", folder)).close();
    same(false, new File(copy, "left").exists());

    String newer = Files.readString(manifest.toPath()).replace("qwen3", "qwen4");
    Files.writeString(manifest.toPath(), newer);
    assets.unreadable = "models/m.hexcast/weights.safetensors";
    same("unreadable", thrownBy(() -> assets.copy("models/m.hexcast", folder)).getMessage());
    new Model(copy).close();
    same(2, folder.list().length);
    assets.unreadable = null;
    assets.copy("models/m.hexcast", folder);
    same(newer, Files.readString(new File(copy, "manifest.json").toPath()));
    same(2, folder.list().length);

    for (String wrong : List.of("models/other", "models", "", "models/m.hexcast/htp/..")) {
      same(true, thrownBy(() -> assets.copy(wrong, folder)) instanceof IOException);
    }
    File taken = manifest.getParentFile().getParentFile();
    same(true, thrownBy(() -> assets.copy("models/m.hexcast", taken)).getMessage().contains("no copy"));
    same(true, manifest.isFile());
  }
}
