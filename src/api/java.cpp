// The native half of java/hexcast/Call.java, on top of the C functions. Text crosses as UTF-8 bytes, because JNI's own
// strings spell NUL and emoji differently. There is no JNI_OnLoad: a JVM would also run it for an app's own library
// that links this one and has none.
#include <jni.h>

#include <algorithm>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "api/boundary.h"
#include "base/json.h"

namespace hexcast::api {
namespace {

// The JVM has an exception to throw once the native method returns.
struct JavaIsThrowing : std::exception {};

struct FreeResult {
  void operator()(const void* result) const { hexcast_free(result); }
};
template <class T>
using Freed = std::unique_ptr<const T, FreeResult>;

hexcast_model* handle_from(jlong model) { return reinterpret_cast<hexcast_model*>(model); }

// One native method in progress, which hands all its results to the methods of its Call.
class JavaCall {
 public:
  // Runs `work`, which returns a status, and reports a failure to Java.
  static void run(JNIEnv* env, jobject call, const auto& work) noexcept {
    JavaCall java(env, call);
    JavaCall* const outer = std::exchange(current, &java);
    hexcast_status status = HEXCAST_OK;
    if (guarded([&] { status = work(java); }) != HEXCAST_OK || status != HEXCAST_OK) {
      const hexcast_error& error = *hexcast_last_error();
      guarded([&] {
        java.tell("onFailure", "(I[B[B[B)V", error.status, java.bytes(error.cause), java.bytes(error.remedy),
                  java.bytes(error.json));
      });
    }
    current = outer;
  }

  // Callbacks come on the thread that made the call, so they need no global reference and no attaching.
  static void on_notice(void* /*user*/, const char* line) { current->tell_from_callback("onNotice", line); }
  static void on_log(void* /*user*/, const char* line) { current->tell_from_callback("onLog", line); }
  static int on_text(void* /*user*/, const char* text, size_t size) {
    return current->tell_from_callback("onText", {text, size}) ? 0 : 1;
  }

  // Lasts as long as the call. A null array gives an empty text.
  const std::string& text(jbyteArray array) {
    std::string& kept = texts_.emplace_back(static_cast<size_t>(length(array)), '\0');
    if (!kept.empty()) env_->GetByteArrayRegion(array, 0, length(array), reinterpret_cast<jbyte*>(kept.data()));
    return kept;
  }
  const std::string& text(jobjectArray arrays, jsize index) {
    const Frame frame(env_);
    return text(static_cast<jbyteArray>(env_->GetObjectArrayElement(arrays, index)));
  }
  jsize length(jarray array) { return array == nullptr ? 0 : env_->GetArrayLength(array); }

  // Local references made while it lives end with it. Android has room for few.
  class Frame {
   public:
    explicit Frame(JNIEnv* env) : env_(env) {
      if (env_->PushLocalFrame(8) != 0) throw JavaIsThrowing();
    }
    ~Frame() { env_->PopLocalFrame(nullptr); }
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;

   private:
    JNIEnv* env_;
  };

  jbyteArray bytes(std::string_view text) {
    return array(&JNIEnv::NewByteArray, &JNIEnv::SetByteArrayRegion, text.data(), text.size());
  }

  template <class Array, class Element>
  Array array(Array (JNIEnv::*make)(jsize), void (JNIEnv::*fill)(Array, jsize, jsize, const Element*), const void* data,
              size_t count) {
    check();
    if (count > INT32_MAX) throw Error("a result is too large for a Java array", "use the C functions");
    Array made = (env_->*make)(static_cast<jsize>(count));
    check();
    if (count != 0) (env_->*fill)(made, 0, static_cast<jsize>(count), static_cast<const Element*>(data));
    return made;
  }

  void tell(const char* name, const char* signature, auto... arguments) {
    env_->CallVoidMethod(call_, method(name, signature), arguments...);
    check();
  }

  void tell_tensors(const hexcast_tensors& tensors) {
    tell("onList", "()V");
    for (size_t i = 0; i < tensors.count; ++i) {
      const hexcast_tensor& tensor = tensors.items[i];
      const Frame frame(env_);
      tell("onTensor", "([BI[J[B)V", bytes(tensor.name), tensor.type,
           array(&JNIEnv::NewLongArray, &JNIEnv::SetLongArrayRegion, tensor.shape, static_cast<size_t>(tensor.rank)),
           bytes({static_cast<const char*>(tensor.data), tensor.data != nullptr ? tensor.bytes : 0}));
    }
  }

  // Each value comes after those within it. Java has no JSON parser of its own.
  void tell_json(const OrderedJson& value) {
    for (const auto& [key, member] : value.is_structured() ? value.items() : kNoMembers.items()) {
      if (value.is_object()) tell_json(key);
      tell_json(member);
    }
    const Frame frame(env_);
    if (value.is_structured())
      return tell("onCollection", "(ZI)V", static_cast<jboolean>(value.is_object()), static_cast<jint>(value.size()));
    if (value.is_string()) return tell("onString", "([B)V", bytes(value.get_ref<const std::string&>()));
    if (value.is_number_integer()) return tell("onInteger", "(J)V", value.get<jlong>());
    if (value.is_number()) return tell("onReal", "(D)V", value.get<jdouble>());
    value.is_null() ? tell("onNull", "()V") : tell("onBoolean", "(Z)V", static_cast<jboolean>(value.get<bool>()));
  }

 private:
  static inline const OrderedJson kNoMembers;

  JavaCall(JNIEnv* env, jobject call) : env_(env), call_(call) {}

  void check() const {
    if (env_->ExceptionCheck() == JNI_TRUE) throw JavaIsThrowing();
  }

  jmethodID method(const char* name, const char* signature) {
    check();
    const Frame frame(env_);
    jmethodID found = env_->GetMethodID(env_->GetObjectClass(call_), name, signature);
    check();
    return found;
  }

  // Whether to go on.
  bool tell_from_callback(const char* name, std::string_view text) noexcept {
    try {
      const Frame frame(env_);
      const jboolean goes_on = env_->CallBooleanMethod(call_, method(name, "([B)Z"), bytes(text));
      check();
      return goes_on == JNI_TRUE;
    } catch (...) {
      return false;
    }
  }

  static inline thread_local JavaCall* current = nullptr;
  JNIEnv* env_;
  jobject call_;
  std::list<std::string> texts_;
};

}  // namespace

extern "C" {

JNIEXPORT jstring JNICALL Java_hexcast_Call_version(JNIEnv* env, jclass /*type*/) {
  return env->NewStringUTF(hexcast_version());
}

JNIEXPORT jlong JNICALL Java_hexcast_Call_open(JNIEnv* env, jobject call, jbyteArray bundle, jbyteArray qnn,
                                               jbyteArray device, jbyteArray soc, jbyteArray power,
                                               jobjectArray op_packages, jint threads, jint context, jboolean logs,
                                               jbyteArray prompt_cache, jint parallel) {
  hexcast_model* model = nullptr;
  JavaCall::run(env, call, [&](JavaCall& java) {
    std::vector<const char*> packages(static_cast<size_t>(java.length(op_packages)));
    for (size_t i = 0; i < packages.size(); ++i) packages[i] = java.text(op_packages, static_cast<jsize>(i)).c_str();
    hexcast_open_options options = HEXCAST_OPEN_DEFAULTS;
    options.qnn = java.text(qnn).c_str();
    options.device = java.text(device).c_str();
    options.soc = java.text(soc).c_str();
    options.power = java.text(power).c_str();
    options.op_packages = packages.data();
    options.op_package_count = packages.size();
    options.threads = threads;
    options.context = context;
    options.prompt_cache = java.text(prompt_cache).c_str();
    options.parallel = static_cast<size_t>(parallel);
    options.on_notice = JavaCall::on_notice;
    if (logs == JNI_TRUE) options.on_log = JavaCall::on_log;
    const hexcast_status status = hexcast_open(java.text(bundle).c_str(), &options, &model);
    // Java will never see the handle.
    if (env->ExceptionCheck() == JNI_TRUE) hexcast_close(model);
    return status;
  });
  return reinterpret_cast<jlong>(model);
}

JNIEXPORT jint JNICALL Java_hexcast_Call_close(JNIEnv* /*env*/, jclass /*type*/, jlong model) {
  return hexcast_close(handle_from(model));
}

JNIEXPORT jint JNICALL Java_hexcast_Call_cancel(JNIEnv* /*env*/, jclass /*type*/, jlong model) {
  return hexcast_cancel(handle_from(model));
}

JNIEXPORT jlong JNICALL Java_hexcast_Call_start(JNIEnv* env, jobject call, jlong model, jbyteArray route,
                                                jbyteArray body) {
  hexcast_stream* stream = nullptr;
  JavaCall::run(env, call, [&](JavaCall& java) {
    const std::string& json = java.text(body);
    return hexcast_start(handle_from(model), java.text(route).c_str(), body == nullptr ? nullptr : json.data(),
                         json.size(), &stream);
  });
  return reinterpret_cast<jlong>(stream);
}

// Returns whether to ask again.
JNIEXPORT jboolean JNICALL Java_hexcast_Call_next(JNIEnv* env, jobject call, jlong stream, jint milliseconds) {
  bool is_pending = false;
  JavaCall::run(env, call, [&](JavaCall& java) -> hexcast_status {
    const hexcast_response* response = nullptr;
    const hexcast_status status = hexcast_next(reinterpret_cast<hexcast_stream*>(stream), milliseconds, &response);
    const Freed<hexcast_response> freed(response);
    if (response != nullptr) java.tell("onString", "([B)V", java.bytes({response->text, response->size}));
    is_pending = status == HEXCAST_PENDING;
    return is_pending ? HEXCAST_OK : status;
  });
  return static_cast<jboolean>(is_pending);
}

JNIEXPORT void JNICALL Java_hexcast_Call_end(JNIEnv* /*env*/, jclass /*type*/, jlong stream) {
  hexcast_end(reinterpret_cast<hexcast_stream*>(stream));
}

JNIEXPORT void JNICALL Java_hexcast_Call_parse(JNIEnv* env, jobject call, jbyteArray json) {
  JavaCall::run(env, call, [&](JavaCall& java) -> hexcast_status {
    java.tell_json(parse_ordered_json(java.text(json), "the text"));
    return HEXCAST_OK;
  });
}

JNIEXPORT void JNICALL Java_hexcast_Call_describe(JNIEnv* env, jobject call, jlong model) {
  JavaCall::run(env, call, [&](JavaCall& java) -> hexcast_status {
    const hexcast_description* found = nullptr;
    if (const hexcast_status status = hexcast_describe(handle_from(model), &found)) return status;
    const Freed<hexcast_description> freed(found);
    for (size_t i = 0; i < found->size_count; ++i) {
      java.tell_tensors(found->sizes[i].inputs);
      java.tell_tensors(found->sizes[i].outputs);
    }
    java.tell("onDescription", "([B[BII)V", java.bytes(found->name), java.bytes(found->device), found->emulated,
              found->context);
    return HEXCAST_OK;
  });
}

JNIEXPORT void JNICALL Java_hexcast_Call_run(JNIEnv* env, jobject call, jlong model, jobjectArray names,
                                             jintArray types, jobjectArray shapes, jobjectArray data) {
  JavaCall::run(env, call, [&](JavaCall& java) -> hexcast_status {
    std::vector<hexcast_tensor> inputs;
    for (jsize i = 0; i < java.length(names); ++i) {
      const JavaCall::Frame frame(env);
      auto* const shape = static_cast<jlongArray>(env->GetObjectArrayElement(shapes, i));
      const std::string& values = java.text(data, i);
      hexcast_tensor& input = inputs.emplace_back(hexcast_tensor{.name = java.text(names, i).c_str(),
                                                                 .rank = java.length(shape),
                                                                 .data = values.data(),
                                                                 .bytes = values.size()});
      env->GetIntArrayRegion(types, i, 1, reinterpret_cast<jint*>(&input.type));
      env->GetLongArrayRegion(shape, 0, std::min(input.rank, HEXCAST_MAX_RANK), reinterpret_cast<jlong*>(input.shape));
    }
    const hexcast_tensors* outputs = nullptr;
    if (const hexcast_status status = hexcast_run(handle_from(model), inputs.data(), inputs.size(), &outputs)) {
      return status;
    }
    java.tell_tensors(*Freed<hexcast_tensors>(outputs));
    return HEXCAST_OK;
  });
}

JNIEXPORT void JNICALL Java_hexcast_Call_addMessage(JNIEnv* env, jobject call, jlong model, jbyteArray role,
                                                    jbyteArray text) {
  JavaCall::run(env, call, [&](JavaCall& java) {
    const std::string& content = java.text(text);
    return hexcast_add_message(handle_from(model), java.text(role).c_str(), content.data(), content.size());
  });
}

JNIEXPORT void JNICALL Java_hexcast_Call_getMessages(JNIEnv* env, jobject call, jlong model) {
  JavaCall::run(env, call, [&](JavaCall& java) -> hexcast_status {
    const hexcast_messages* messages = nullptr;
    if (const hexcast_status status = hexcast_get_messages(handle_from(model), &messages)) return status;
    const Freed<hexcast_messages> freed(messages);
    for (size_t i = 0; i < messages->count; ++i) {
      const hexcast_message& message = *messages->items[i];
      const JavaCall::Frame frame(env);
      java.tell("onMessage", "([B[B)V", java.bytes(message.role), java.bytes({message.text, message.size}));
    }
    return HEXCAST_OK;
  });
}

JNIEXPORT void JNICALL Java_hexcast_Call_removeMessages(JNIEnv* env, jobject call, jlong model, jint first,
                                                        jint count) {
  JavaCall::run(env, call, [&](JavaCall& /*java*/) {
    return hexcast_remove_messages(handle_from(model), static_cast<size_t>(first), static_cast<size_t>(count));
  });
}

JNIEXPORT void JNICALL Java_hexcast_Call_reset(JNIEnv* env, jobject call, jlong model) {
  JavaCall::run(env, call, [&](JavaCall& /*java*/) { return hexcast_reset(handle_from(model)); });
}

JNIEXPORT void JNICALL Java_hexcast_Call_setAdapter(JNIEnv* env, jobject call, jlong model, jbyteArray name) {
  JavaCall::run(env, call,
                [&](JavaCall& java) { return hexcast_set_adapter(handle_from(model), java.text(name).c_str()); });
}

// Without a prompt, it answers the messages.
JNIEXPORT void JNICALL Java_hexcast_Call_generate(JNIEnv* env, jobject call, jlong model, jbyteArray prompt,
                                                  jint max_tokens, jfloat temperature, jint top_k, jfloat top_p,
                                                  jfloat min_p, jfloat repetition_penalty, jlong seed,
                                                  jbyteArray variables) {
  JavaCall::run(env, call, [&](JavaCall& java) -> hexcast_status {
    hexcast_generate_options options = HEXCAST_GENERATE_DEFAULTS;
    options.max_tokens = max_tokens;
    options.temperature = temperature;
    options.top_k = top_k;
    options.top_p = top_p;
    options.min_p = min_p;
    options.repetition_penalty = repetition_penalty;
    options.seed = static_cast<uint64_t>(seed);
    options.template_variables = java.text(variables).c_str();
    const std::string& raw = java.text(prompt);
    const hexcast_answer* answer = nullptr;
    const hexcast_status status =
        prompt == nullptr ? hexcast_generate(handle_from(model), &options, JavaCall::on_text, nullptr, &answer)
                          : hexcast_complete(handle_from(model), raw.data(), raw.size(), &options, JavaCall::on_text,
                                             nullptr, &answer);
    if (status != HEXCAST_OK) return status;
    const Freed<hexcast_answer> freed(answer);
    java.tell("onAnswer", "([B[IIII)V", java.bytes({answer->text, answer->size}),
              java.array(&JNIEnv::NewIntArray, &JNIEnv::SetIntArrayRegion, answer->tokens, answer->token_count),
              static_cast<jint>(answer->prompt_tokens), static_cast<jint>(answer->cached_tokens), answer->ending);
    return HEXCAST_OK;
  });
}

}  // extern "C"

}  // namespace hexcast::api
