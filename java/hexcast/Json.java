package hexcast;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;

/** JSON as Map, List, String, Long, Double, Boolean and null, so that an app needs no library for it. */
public final class Json {
  private Json() {}

  public static Object parse(String text) {
    Call call = new Call(null, null);
    call.parse(Call.utf8(text));
    call.<RuntimeException>rethrow();
    return call.values.get(0);
  }

  /** From keys and values in turn. */
  public static Map<String, Object> object(Object... members) {
    Map<String, Object> map = new LinkedHashMap<>();
    for (int i = 0; i < members.length; i += 2) map.put((String) members[i], members[i + 1]);
    return map;
  }

  /** Follows keys and indices, and gives null where there is nothing. */
  public static Object at(Object value, Object... path) {
    for (Object step : path) {
      if (value instanceof Map) {
        value = ((Map<?, ?>) value).get(step);
      } else if (value instanceof List && step instanceof Integer) {
        List<?> list = (List<?>) value;
        value = (Integer) step < list.size() ? list.get((Integer) step) : null;
      } else {
        return null;
      }
    }
    return value;
  }

  public static String write(Object value) {
    if (value == null || value instanceof Number || value instanceof Boolean) return String.valueOf(value);
    if (value instanceof CharSequence) return quoted(value.toString());
    StringJoiner members = value instanceof Map ? new StringJoiner(",", "{", "}") : new StringJoiner(",", "[", "]");
    if (value instanceof Map) {
      ((Map<?, ?>) value).forEach((key, member) -> members.add(quoted(key.toString()) + ":" + write(member)));
    } else if (value instanceof Iterable) {
      for (Object item : (Iterable<?>) value) members.add(write(item));
    } else {
      throw HexcastException.badArgument("JSON has no " + value.getClass().getName(), "use a Map, a List or a String");
    }
    return members.toString();
  }

  private static String quoted(String text) {
    StringBuilder quoted = new StringBuilder("\"");
    for (char letter : text.toCharArray()) {
      if (letter < ' ' || letter == '"' || letter == '\\') {
        quoted.append(String.format(Locale.ROOT, "\\u%04x", (int) letter));
      } else {
        quoted.append(letter);
      }
    }
    return quoted.append('"').toString();
  }
}
