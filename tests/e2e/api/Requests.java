import hexcast.Chat;
import hexcast.Events;
import hexcast.HexcastException;
import hexcast.Json;
import hexcast.Model;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** Requests NAME ARGUMENTS...: runs the method of that name, and prints nothing. */
public final class Requests {
  public static void main(String[] arguments) throws Exception {
    Requests.class.getDeclaredMethod(arguments[0], String[].class).invoke(null, (Object) arguments);
  }

  static void same(Object expected, Object found) {
    if (!Objects.equals(expected, found)) throw new AssertionError(found + " is not " + expected);
  }

  static List<Object> events(Model model, Object request) {
    List<Object> all = new ArrayList<>();
    Object body = Json.at(request, 1);
    try (Events events = model.stream((String) Json.at(request, 0), body == null ? null : Json.write(body))) {
      for (String event : events) all.add(Json.parse(event));
    } catch (HexcastException failure) {
      all.add(Json.parse(failure.json));
    }
    return all;
  }

  static void suite(String[] arguments) throws Exception {
    List<Object> answers = new ArrayList<>();
    ((Map<?, ?>) Json.parse(Files.readString(Path.of(arguments[1])))).forEach((bundle, requests) -> {
      try (Model model = new Model(new File((String) bundle))) {
        answers.add(((List<?>) requests).stream().map(request -> events(model, request)).toList());
      }
    });
    Files.writeString(Path.of(arguments[2]), Json.write(answers));
  }

  static void conveniences(String[] arguments) {
    try (Model model = new Model(new File(arguments[1]))) {
      Chat plain = model.newChat().system("Be brief").user("Hi");
      Chat calling = model.newChat().tool("weather", "Tells it", "{\"type\": \"object\"}").user("Hi");
      Chat.ToolCall call = calling.reply(null).toolCalls.get(0);
      same("Paris", Json.at(Json.parse(call.arguments), "city"));
      same("Hello", plain.reply(piece -> false).text);
      same("It is sunny", calling.result(call, "sunny").reply(null).text);
      same(7L, Json.parse(plain.user("Count").schema("{\"const\": 7}").reply(null).text));
      same(List.of(5, 4, 2), List.of(plain.messages.size(), calling.messages.size(), model.tokenize("ab").length));
      Thread.currentThread().interrupt();
      try {
        throw new AssertionError(plain.user("More").reply(null));
      } catch (HexcastException failure) {
        same(HexcastException.Status.CANCELLED, failure.status);
        same(true, Thread.interrupted());
      }
    }
    try (Model embedder = new Model(new File(arguments[2])); Model reranker = new Model(new File(arguments[3]))) {
      double square = 0;
      for (float value : embedder.embed(List.of("a", "b"))[1]) square += value * value;
      same(1000L, Math.round(1000 * square));
      List<Model.Ranked> ranked = reranker.rerank("ferry", List.of("a ferry", "the judge"));
      same(true, ranked.get(0).score >= ranked.get(1).score && ranked.get(0).index + ranked.get(1).index == 1);
    }
  }
}
