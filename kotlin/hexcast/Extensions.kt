package hexcast

import java.io.File

/** As in `openModel(bundle) { device = Model.Device.HTP }`. */
fun openModel(bundle: File, configure: Model.Options.() -> Unit = {}): Model = Model(bundle, Model.Options().apply(configure))

/** A route's response, as maps and lists. */
fun Model.post(route: String, vararg fields: Pair<String, Any?>): Map<*, *> =
    Json.parse(request(route, Json.write(mapOf(*fields)))) as Map<*, *>

fun Model.embed(vararg texts: String): Array<FloatArray> = embed(texts.asList())

/** Adds a question and answers it. A question that fails is taken back. */
fun Chat.ask(text: String, vararg pictures: ByteArray, onText: (String) -> Unit = {}): Chat.Reply {
    user(text, *pictures)
    try {
        return reply { piece -> onText(piece); true }
    } catch (failure: Throwable) {
        messages.removeAt(messages.size - 1)
        throw failure
    }
}

/** The same, but each call of a tool goes to `run`, whose result the model reads, for at most `rounds` answers. */
fun Chat.askWithTools(text: String, rounds: Int = 4, run: (name: String, arguments: Map<*, *>) -> String): Chat.Reply {
    var answer = ask(text)
    repeat(rounds - 1) {
        if (answer.toolCalls.isEmpty()) return answer
        for (call in answer.toolCalls) result(call, run(call.name, Json.parse(call.arguments) as Map<*, *>))
        answer = reply(null)
    }
    return answer
}
