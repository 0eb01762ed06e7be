package hexcast.example

import android.app.Activity
import android.os.Bundle
import android.system.Os
import android.widget.Button
import android.widget.EditText
import android.widget.LinearLayout
import android.widget.ScrollView
import android.widget.TextView
import hexcast.Assets
import hexcast.Model
import hexcast.ask
import hexcast.openModel
import java.io.File
import java.util.concurrent.Executors
import java.util.function.Consumer

/** Chats with the bundle that `hexcast deploy model.hexcast --to examples/android/src/main` has put in the assets. */
class ChatActivity : Activity() {
    private val worker = Executors.newSingleThreadExecutor()
    private val log by lazy { TextView(this) }
    private val model = lazy { open() }
    private val chat by lazy { model.value.newChat().system("You are a helpful assistant. Answer briefly.") }

    private fun open(): Model {
        Os.setenv("XDG_CACHE_HOME", cacheDir.path, true)
        val bundle = Assets.copyBundle({ assets.list(it) }, { assets.open(it) }, "model.hexcast", noBackupFilesDir)
        return openModel(bundle) {
            qnn = File(applicationInfo.nativeLibraryDir)
            promptCache = File(cacheDir, "prompt.cache")
            onNotice = Consumer { show("[$it]\n") }
        }
    }

    private fun show(text: String) = runOnUiThread { log.append(text) }

    private fun answer(question: String) = worker.execute {
        show("\n> $question\n")
        try {
            chat.ask(question) { show(it) }
        } catch (failure: Exception) {
            show("${failure.message}\n")
        }
    }

    override fun onCreate(state: Bundle?) {
        super.onCreate(state)
        val input = EditText(this)
        val send = Button(this)
        send.text = "Send"
        send.setOnClickListener {
            answer(input.text.toString())
            input.text.clear()
        }
        val page = LinearLayout(this)
        page.orientation = LinearLayout.VERTICAL
        page.fitsSystemWindows = true
        page.addView(ScrollView(this).apply { addView(log) }, LinearLayout.LayoutParams(-1, 0, 1f))
        page.addView(input)
        page.addView(send)
        setContentView(page)
    }

    override fun onDestroy() {
        if (model.isInitialized()) model.value.cancel()
        worker.execute { if (model.isInitialized()) model.value.close() }
        worker.shutdown()
        super.onDestroy()
    }
}
