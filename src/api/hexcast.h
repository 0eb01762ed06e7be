/* libhexcast: runs a bundle on a Snapdragon's Hexagon NPU, or on the CPU. C99.
 *
 * Errors     A function returns HEXCAST_OK, or another status that hexcast_last_error() explains. Nothing prints, exits
 *            or throws.
 * Text       All of it is UTF-8, paths too. What the library gives ends with a NUL, which a size does not count.
 * Memory     The library copies what it is given. What it gives through a pointer to a pointer is NULL after a failure;
 *            otherwise it is yours, outlives the model, and goes back through hexcast_free().
 * Threads    Any thread may use a model. Requests run together; any other call needs the model to itself, and otherwise
 *            gets HEXCAST_BUSY. hexcast_cancel() and hexcast_describe() may be called at any time.
 * Callbacks  They run on the calling thread, before the call returns. Their text lasts until they return.
 * Growth     Later releases keep all that is here. They may add functions, constants, and fields at the end of any
 *            struct that is not marked as fixed. */
#ifndef HEXCAST_H
#define HEXCAST_H

#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define HEXCAST_API __attribute__((visibility("default")))
#elif defined(HEXCAST_BUILDING)
#define HEXCAST_API __declspec(dllexport)
#else
#define HEXCAST_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions, errors and memory ---- */

/* Goes up whenever this header gains something. */
#define HEXCAST_API_VERSION 3

/* The HEXCAST_API_VERSION of the library that is loaded. */
HEXCAST_API int32_t hexcast_api_version(void);
/* Its release, such as "0.1.0". */
HEXCAST_API const char* hexcast_version(void);

typedef int32_t hexcast_status;
enum {
  HEXCAST_OK = 0,
  HEXCAST_FAILED = 1,       /* the bundle, the device or QNN; treat a status that you do not know as this */
  HEXCAST_BAD_ARGUMENT = 2, /* a closed model is one too */
  HEXCAST_BUSY = 3,
  HEXCAST_NO_MEMORY = 4,
  HEXCAST_TOO_LONG = 5,  /* the prompt does not fit the context */
  HEXCAST_CANCELLED = 6, /* a request, by hexcast_cancel() or hexcast_close() */
  HEXCAST_PENDING = 7    /* no failure: hexcast_next() has nothing yet */
};

typedef struct hexcast_error {
  hexcast_status status;
  const char* cause;
  const char* remedy;
  const char* json; /* a request's error as its route would send it, and otherwise empty */
} hexcast_error;

/* This thread's latest failure, until its next; before any, HEXCAST_OK and empty texts. Never NULL, and not freed. */
HEXCAST_API const hexcast_error* hexcast_last_error(void);

/* Frees a description, a list of messages, an answer, outputs or a response. NULL does nothing. */
HEXCAST_API hexcast_status hexcast_free(const void* result);

/* ---- Models ---- */

typedef struct hexcast_model hexcast_model;

typedef void (*hexcast_line_callback)(void* user, const char* line);

/* Start from HEXCAST_OPEN_DEFAULTS. A field means what the flag of its name does, and NULL or 0 is its default. */
typedef struct hexcast_open_options {
  size_t struct_size;
  const char* qnn;                /* the folder of QNN's libraries: in an Android app, its nativeLibraryDir */
  const char* device;             /* "auto", "htp", "hybrid", "cpu" or "sim" */
  const char* soc;                /* which of the bundle's chips to emulate or simulate */
  const char* power;              /* "burst", "balanced" or "saver" */
  const char* const* op_packages; /* each as --op-package takes it */
  size_t op_package_count;
  int32_t threads;                 /* up to 1024 */
  int32_t context;                 /* fewer tokens than the bundle can hold, to save memory */
  hexcast_line_callback on_notice; /* what a user should know, such as a restart of the NPU or a move to the CPU */
  hexcast_line_callback on_log;    /* what -v shows, with QNN's own log */
  void* user;                      /* for those two, until the model is closed */
  const char* prompt_cache;        /* a file that keeps a long prompt's cells across launches */
  size_t parallel;                 /* requests that are answered at once, up to 32 */
} hexcast_open_options;

#define HEXCAST_OPEN_DEFAULTS \
  {sizeof(hexcast_open_options), NULL, NULL, NULL, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, 0}

/* Opens the folder that `hexcast compile` wrote. `options` may be NULL. */
HEXCAST_API hexcast_status hexcast_open(const char* bundle, const hexcast_open_options* options, hexcast_model** model);

/* Cancels another thread's call, waits for it to return, and frees the model. A callback cannot wait: there, closing a
 * model that is in use gives HEXCAST_BUSY. NULL does nothing. */
HEXCAST_API hexcast_status hexcast_close(hexcast_model* model);

/* ---- Requests: all that the server does ---- */

/* A whole response, or one event of a stream, without its framing. */
typedef struct hexcast_response {
  const char* text;
  size_t size;
  int32_t is_json; /* 0 only for a transcript as text or subtitles */
} hexcast_response;

/* In the place of a text's size. */
#define HEXCAST_UNTIL_NUL SIZE_MAX

/* Gets one or more whole characters. Returns 0 to go on, and anything else to stop. */
typedef int (*hexcast_text_callback)(void* user, const char* text, size_t size);

/* Gives a route of the server, such as "/v1/chat/completions", its JSON of up to 256 MiB. `body` is NULL for a route
 * that has none. A recording is the field "file", in base64. If the request asks for a stream, `on_event` gets each
 * event's JSON, and `response` the last. `on_event` and `response` may be NULL. */
HEXCAST_API hexcast_status hexcast_request(hexcast_model* model, const char* route, const char* body, size_t size,
                                           hexcast_text_callback on_event, void* user,
                                           const hexcast_response** response);

/* The same without a callback. Start a request, take what it gives, and end it, whether or not it is over. */
typedef struct hexcast_stream hexcast_stream;
HEXCAST_API hexcast_status hexcast_start(hexcast_model* model, const char* route, const char* body, size_t size,
                                         hexcast_stream** stream);
/* Gives the next event or the whole response, and NULL after the last. It waits for at most that long, unless
 * `milliseconds` is negative. One thread at a time may call it for a stream. */
HEXCAST_API hexcast_status hexcast_next(hexcast_stream* stream, int32_t milliseconds,
                                        const hexcast_response** response);
/* Any thread may call it, also after the model is closed. NULL does nothing. */
HEXCAST_API hexcast_status hexcast_end(hexcast_stream* stream);

/* ---- Tensors ---- */

typedef int32_t hexcast_type;
enum {
  HEXCAST_F32 = 1,
  HEXCAST_F16 = 2,
  HEXCAST_BF16 = 3,
  HEXCAST_F64 = 4,
  HEXCAST_I8 = 5,
  HEXCAST_I16 = 6,
  HEXCAST_I32 = 7,
  HEXCAST_I64 = 8,
  HEXCAST_U8 = 9,
  HEXCAST_U16 = 10,
  HEXCAST_U32 = 11,
  HEXCAST_U64 = 12,
  HEXCAST_BOOL = 13 /* a byte; anything but 0 is true */
};

#define HEXCAST_MAX_RANK 8

/* Dense and row-major. Fixed. */
typedef struct hexcast_tensor {
  const char* name;
  hexcast_type type;
  int32_t rank;
  int64_t shape[HEXCAST_MAX_RANK];
  const void* data;
  size_t bytes;
} hexcast_tensor;

/* Fixed. */
typedef struct hexcast_tensors {
  size_t count;
  const hexcast_tensor* items;
} hexcast_tensors;

/* One of the sizes that an ONNX model was compiled for. Its tensors have no data. Where an output's dimension depends
 * on the inputs' values, it is -1, and `bytes` is 0. Fixed. */
typedef struct hexcast_size {
  hexcast_tensors inputs;
  hexcast_tensors outputs;
} hexcast_size;

typedef struct hexcast_description {
  const char* name;
  const char* device; /* where it runs now: never "auto", which may move to "cpu" when the NPU fails */
  int32_t emulated;   /* 1 if "htp" or "hybrid" means Qualcomm's emulator */
  int32_t context;    /* in tokens; 0 for a model that takes tensors */
  size_t size_count;  /* 0 for a language model */
  const hexcast_size* sizes;
} hexcast_description;

HEXCAST_API hexcast_status hexcast_describe(hexcast_model* model, const hexcast_description** description);

/* Runs the size that has the inputs' types and shapes. An input without a name is the one at its own place. */
HEXCAST_API hexcast_status hexcast_run(hexcast_model* model, const hexcast_tensor* inputs, size_t count,
                                       const hexcast_tensors** outputs);

/* ---- Conversations: a language model holds one ---- */

/* `role` is "system", "developer", "user", "assistant" or "tool". The text may have up to 16 MiB. */
HEXCAST_API hexcast_status hexcast_add_message(hexcast_model* model, const char* role, const char* text, size_t size);

typedef struct hexcast_message {
  const char* role;
  const char* text;
  size_t size;
} hexcast_message;

typedef struct hexcast_messages {
  size_t count;
  const hexcast_message* const* items;
} hexcast_messages;

HEXCAST_API hexcast_status hexcast_get_messages(hexcast_model* model, const hexcast_messages** messages);
/* Takes back an answer, say, or makes room. `first` counts from 0. */
HEXCAST_API hexcast_status hexcast_remove_messages(hexcast_model* model, size_t first, size_t count);
/* Forgets the messages and empties the cache. */
HEXCAST_API hexcast_status hexcast_reset(hexcast_model* model);
/* Answers from now on with one of the LoRA adapters that the bundle was compiled with; NULL or "" for none. The
 * messages stay, and the next answer reads them again. */
HEXCAST_API hexcast_status hexcast_set_adapter(hexcast_model* model, const char* name);

#define HEXCAST_NO_LIMIT (-1)
#define HEXCAST_RANDOM_SEED UINT64_MAX
/* For temperature, top_k and top_p: what the model's authors chose, or else 0.7, 40 and 0.95. */
#define HEXCAST_MODELS_OWN (-1000)

/* Start from HEXCAST_GENERATE_DEFAULTS. */
typedef struct hexcast_generate_options {
  size_t struct_size;
  int32_t max_tokens; /* 0 only reads the prompt into the cache */
  float temperature;  /* up to 100; 0 takes the likeliest token */
  int32_t top_k;      /* 0 keeps all */
  float top_p;
  uint64_t seed;
  const char* template_variables; /* a JSON object, such as {"enable_thinking": false}, or NULL */
  float min_p;                    /* 0 for the model's own; HEXCAST_NO_LIMIT keeps all */
  float repetition_penalty;       /* 0 for the model's own; 1 is none */
} hexcast_generate_options;

#define HEXCAST_GENERATE_DEFAULTS    \
  {sizeof(hexcast_generate_options), \
   HEXCAST_NO_LIMIT,                 \
   HEXCAST_MODELS_OWN,               \
   HEXCAST_MODELS_OWN,               \
   HEXCAST_MODELS_OWN,               \
   HEXCAST_RANDOM_SEED,              \
   NULL,                             \
   0,                                \
   0}

typedef int32_t hexcast_ending;
enum {
  HEXCAST_ENDED_BY_MODEL = 0,
  HEXCAST_ENDED_BY_LIMIT = 1,   /* max_tokens */
  HEXCAST_ENDED_BY_CONTEXT = 2, /* it is full */
  HEXCAST_ENDED_BY_CALLBACK = 3,
  HEXCAST_ENDED_BY_CANCEL = 4
};

typedef struct hexcast_answer {
  const char* text; /* all that the callback got */
  size_t size;
  const int32_t* tokens;
  size_t token_count;
  size_t prompt_tokens;
  size_t cached_tokens; /* those of the prompt that did not have to be run again */
  hexcast_ending ending;
} hexcast_answer;

/* Answers the messages, and adds the answer to them. One that is stopped or cancelled is no failure, and is added as
 * far as it got, if it had begun. A failure leaves the messages as they were.
 * `options`, `on_text` and `answer` may be NULL. */
HEXCAST_API hexcast_status hexcast_generate(hexcast_model* model, const hexcast_generate_options* options,
                                            hexcast_text_callback on_text, void* user, const hexcast_answer** answer);

/* The same for a raw prompt: continues it with no chat template, and leaves the messages alone. */
HEXCAST_API hexcast_status hexcast_complete(hexcast_model* model, const char* prompt, size_t size,
                                            const hexcast_generate_options* options, hexcast_text_callback on_text,
                                            void* user, const hexcast_answer** answer);

/* Ends the answer in progress after its next token, or the next step of its prompt. It also cancels every request.
 * It does not wait, and with nothing in progress it does nothing. Not for signal handlers. */
HEXCAST_API hexcast_status hexcast_cancel(hexcast_model* model);

#ifdef __cplusplus
}
#endif

#endif
