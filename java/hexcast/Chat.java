package hexcast;

import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;

/**
 * One of any number of conversations with a model, through /v1/chat/completions. Different threads may use different
 * ones at once. Past the context, the model sees the system message and the latest turns.
 */
public final class Chat {
  public static final class ToolCall {
    public final String id;
    public final String name;
    /** A JSON object. */
    public final String arguments;

    ToolCall(Object call) {
      id = (String) Json.at(call, "id");
      name = (String) Json.at(call, "function", "name");
      arguments = (String) Json.at(call, "function", "arguments");
    }
  }

  public static final class Reply {
    public final String text;
    public final String reasoning;
    public final List<ToolCall> toolCalls = new ArrayList<>();
    /** "stop", "length" or "tool_calls"; null if it was stopped. */
    public final String finishReason;

    Reply(String text, String reasoning, String finishReason) {
      this.text = text;
      this.reasoning = reasoning;
      this.finishReason = finishReason;
    }
  }

  /** As the route takes them. */
  public final List<Map<String, Object>> messages = new ArrayList<>();
  /** Its other fields, such as "temperature", "stop", or "model" for an adapter. */
  public final Map<String, Object> fields = Json.object("truncation", "auto");

  private final Model model;
  private final List<Object> tools = new ArrayList<>();

  Chat(Model model) {
    this.model = model;
  }

  public Chat system(String text) {
    messages.add(Json.object("role", "system", "content", text));
    return this;
  }

  /** Each picture is the bytes of a file. */
  public Chat user(String text, byte[]... pictures) {
    List<Object> parts = new ArrayList<>();
    for (byte[] picture : pictures) {
      parts.add(Json.object("type", "image_url", "image_url", "data:;base64," + Base64.getEncoder().encodeToString(picture)));
    }
    parts.add(Json.object("type", "text", "text", text));
    messages.add(Json.object("role", "user", "content", parts));
    return this;
  }

  /** The parameters are a JSON schema. */
  public Chat tool(String name, String description, String parameters) {
    Object function = Json.object("name", name, "description", description, "parameters", Json.parse(parameters));
    tools.add(Json.object("type", "function", "function", function));
    fields.put("tools", tools);
    return this;
  }

  public Chat result(ToolCall call, String text) {
    messages.add(Json.object("role", "tool", "tool_call_id", call.id, "content", text));
    return this;
  }

  /** Holds the answers from now on to a JSON schema; null for none. */
  public Chat schema(String schema) {
    fields.put("response_format",
        schema == null ? null : Json.object("type", "json_schema", "json_schema", Json.object("schema", Json.parse(schema))));
    return this;
  }

  /** Answers the messages and adds the answer, as far as it got. A failure adds nothing. The listener may be null. */
  public Reply reply(Model.Listener listener) {
    Map<String, Object> body = Json.object("messages", messages, "stream", true);
    fields.forEach(body::putIfAbsent);
    StringBuilder text = new StringBuilder();
    StringBuilder reasoning = new StringBuilder();
    List<Object> calls = new ArrayList<>();
    String finishReason = null;
    try (Events events = model.stream("/v1/chat/completions", Json.write(body))) {
      for (String event : events) {
        Object choice = Json.at(Json.parse(event), "choices", 0);
        if (choice == null) continue;
        finishReason = (String) Json.at(choice, "finish_reason");
        Object thought = Json.at(choice, "delta", "reasoning_content");
        if (thought != null) reasoning.append(thought);
        Object called = Json.at(choice, "delta", "tool_calls");
        if (called != null) calls.addAll((List<?>) called);
        String piece = (String) Json.at(choice, "delta", "content");
        if (piece == null || piece.isEmpty()) continue;
        text.append(piece);
        if (listener != null && !listener.onText(piece)) break;
      }
    }
    Reply reply = new Reply(text.toString(), reasoning.toString(), finishReason);
    for (Object call : calls) reply.toolCalls.add(new ToolCall(call));
    messages.add(Json.object("role", "assistant", "content", reply.text, "tool_calls", calls.isEmpty() ? null : calls,
        "reasoning_content", reply.reasoning.isEmpty() ? null : reply.reasoning));
    return reply;
  }
}
