/* The C interface of libhalfulp.so, in C99. docs/c.md is its manual.
 *
 * A function that fails gives a status, sets a handle that it was to make to null, and leaves a message in
 * halfulp_message. What a function is given it copies or shares, so handles may be freed in any order.
 * Strings and shapes that it gives out belong to the handle that they came from. Threads may share a handle
 * that they all take as const. */
#ifndef HALFULP_HALFULP_H
#define HALFULP_HALFULP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-nullptr) */

typedef enum halfulp_status {
  HALFULP_SUCCESS = 0,
  HALFULP_SHAPE_ERROR = 1,       /* shapes, axes or sizes that do not fit */
  HALFULP_DTYPE_ERROR = 2,       /* a dtype, or a kind of attribute, that the operation does not take */
  HALFULP_NAME_ERROR = 3,        /* an unknown or repeated name */
  HALFULP_VALUE_ERROR = 4,       /* such as an index out of range */
  HALFULP_USAGE_ERROR = 5,       /* such as a null handle, a value of another tape, or a sealed tape */
  HALFULP_FILE_ERROR = 6,        /* a file that cannot be read, understood or written */
  HALFULP_UNSUPPORTED_ERROR = 7, /* valid input that halfulp has no meaning for */
  HALFULP_LIMIT_ERROR = 8,       /* too large, or out of memory */
  HALFULP_OTHER_ERROR = 9
} halfulp_status;

/* Of this thread's last failure, until its next one. Never null. */
const char* halfulp_message(void);
const char* halfulp_version(void);

/* Tensors. They are immutable. */

typedef struct halfulp_tensor halfulp_tensor;

typedef struct halfulp_type {
  const char* dtype; /* "f32", "bf16", "i64", "bool", ... as docs/numerics.md lists them */
  size_t rank;
  const int64_t* shape; /* the outermost axis first */
} halfulp_type;

/* Copies row-major elements. An element of fewer than 8 bits takes the low bits of a byte of its own. */
halfulp_status halfulp_tensor_create(halfulp_type type, const void* data, size_t bytes,
                                     halfulp_tensor** tensor);
/* Copies the elements at offset + index . strides, which count elements. Strides may be zero or negative, but
 * must stay inside the `bytes` of `data`. */
halfulp_status halfulp_tensor_strided(halfulp_type type, const int64_t* strides, int64_t offset,
                                      const void* data, size_t bytes, halfulp_tensor** tensor);
/* Each number is rounded once to the dtype. For integers and bool it must be exact. */
halfulp_status halfulp_tensor_from_doubles(halfulp_type type, const double* numbers, size_t count,
                                           halfulp_tensor** tensor);
void halfulp_tensor_free(halfulp_tensor* tensor);

halfulp_status halfulp_tensor_type(const halfulp_tensor* tensor, halfulp_type* type);
/* Either result may be null. */
halfulp_status halfulp_tensor_size(const halfulp_tensor* tensor, size_t* count, size_t* bytes);
/* Both write row-major elements, into room for exactly all of them. */
halfulp_status halfulp_tensor_read(const halfulp_tensor* tensor, void* data, size_t bytes);
halfulp_status halfulp_tensor_to_doubles(const halfulp_tensor* tensor, double* numbers, size_t count);

/* Tensors by name: inputs, results, and a backend's dump. */

typedef struct halfulp_tensors halfulp_tensors;

halfulp_status halfulp_tensors_create(halfulp_tensors** tensors);
/* Any file or folder of docs/files.md. */
halfulp_status halfulp_tensors_load(const char* path, halfulp_tensors** tensors);
/* As .npz if the path ends so, or else as safetensors. */
halfulp_status halfulp_tensors_save(const halfulp_tensors* tensors, const char* path);
void halfulp_tensors_free(halfulp_tensors* tensors);

/* Replaces any tensor of that name. */
halfulp_status halfulp_tensors_put(halfulp_tensors* tensors, const char* name, const halfulp_tensor* tensor);
/* Gives a new handle, which the caller frees. */
halfulp_status halfulp_tensors_get(const halfulp_tensors* tensors, const char* name, halfulp_tensor** tensor);
/* The list holds until the next halfulp_tensors_put. */
halfulp_status halfulp_tensors_names(const halfulp_tensors* tensors, const char* const** names,
                                     size_t* count);

/* Recording. */

typedef struct halfulp_tape halfulp_tape;
/* Stands for something recorded on one tape, and needs no freeing. */
typedef uint64_t halfulp_value;
/* In place of an optional operand. */
#define HALFULP_ABSENT ((halfulp_value)0)

halfulp_status halfulp_tape_create(halfulp_tape** tape);
void halfulp_tape_free(halfulp_tape* tape);

halfulp_status halfulp_input(halfulp_tape* tape, const char* name, halfulp_type type, halfulp_value* value);
halfulp_status halfulp_parameter(halfulp_tape* tape, const char* name, const halfulp_tensor* tensor,
                                 halfulp_value* value);
halfulp_status halfulp_constant(halfulp_tape* tape, const halfulp_tensor* tensor, halfulp_value* value);
/* An operand that takes the dtype of the one beside it, as the 2 of x * 2 does. It has no type of its own. */
halfulp_status halfulp_number(halfulp_tape* tape, double number, halfulp_value* value);
halfulp_status halfulp_value_type(const halfulp_tape* tape, halfulp_value value, halfulp_type* type);

enum { HALFULP_INTEGER = 1, HALFULP_REAL = 2, HALFULP_INTEGERS = 3, HALFULP_TEXT = 4 };

/* `kind` says which of the other fields are read. The functions below fill one in. */
typedef struct halfulp_attribute {
  const char* name;
  int kind;
  int64_t integer; /* also a flag: 0 or 1 */
  double real;
  const int64_t* integers;
  size_t count;
  const char* text; /* also a dtype or a choice */
} halfulp_attribute;

static inline halfulp_attribute halfulp_integer(const char* name, int64_t integer) {
  const halfulp_attribute attribute = {name, HALFULP_INTEGER, integer, 0, NULL, 0, NULL};
  return attribute;
}
static inline halfulp_attribute halfulp_real(const char* name, double real) {
  const halfulp_attribute attribute = {name, HALFULP_REAL, 0, real, NULL, 0, NULL};
  return attribute;
}
static inline halfulp_attribute halfulp_integers(const char* name, const int64_t* integers, size_t count) {
  const halfulp_attribute attribute = {name, HALFULP_INTEGERS, 0, 0, integers, count, NULL};
  return attribute;
}
static inline halfulp_attribute halfulp_text(const char* name, const char* text) {
  const halfulp_attribute attribute = {name, HALFULP_TEXT, 0, 0, NULL, 0, text};
  return attribute;
}

/* Records any call of docs/operations.md: its tensors in order as operands, and its other arguments as
 * attributes. `result_count` is 1 but for the few operations, such as top_k and split, that give more. */
halfulp_status halfulp_apply(halfulp_tape* tape, const char* operation, const halfulp_value* operands,
                             size_t operand_count, const halfulp_attribute* attributes,
                             size_t attribute_count, halfulp_value* results, size_t result_count);
/* Records the gradients of `target` by `count` values. `cotangent` is absent for a target of rank 0. */
halfulp_status halfulp_differentiate(halfulp_tape* tape, halfulp_value target, halfulp_value cotangent,
                                     const halfulp_value* wrt, size_t count, halfulp_value* gradients);

/* Names an intermediate, so that it can be kept or checked. */
halfulp_status halfulp_name(halfulp_tape* tape, halfulp_value value, const char* name);
/* Names a value, and lists it among the results. */
halfulp_status halfulp_output(halfulp_tape* tape, halfulp_value value, const char* name);

/* Models. They are immutable. */

typedef struct halfulp_model halfulp_model;

/* The tape records no more, and is still to be freed. */
halfulp_status halfulp_tape_seal(halfulp_tape* tape, halfulp_model** model);
/* An ONNX or .halfulp file. */
halfulp_status halfulp_model_load(const char* path, halfulp_model** model);
/* The extension chooses between those two. `inputs` fix any dynamic axes, and may be null. */
halfulp_status halfulp_model_save(const halfulp_model* model, const halfulp_tensors* inputs,
                                  const char* path);
void halfulp_model_free(halfulp_model* model);

/* A dynamic axis has the extent -1. */
halfulp_status halfulp_model_inputs(const halfulp_model* model, const char* const** names,
                                    const halfulp_type** types, size_t* count);
halfulp_status halfulp_model_outputs(const halfulp_model* model, const char* const** names, size_t* count);

/* Zero or null is the default of each field, here and in halfulp_check_options. Each means what the flag of
 * that name means to `halfulp run`. */
typedef struct halfulp_run_options {
  const char* numerics;            /* "exact", "ideal", "fast" or "emulated" */
  const char* arithmetic;          /* of "emulated", such as "operands=bf16,order=pairwise" */
  const char* const* keep;         /* values to give besides the outputs, ending in a null */
  const char* grad;                /* the value to differentiate */
  const char* const* wrt;          /* ending in a null; by default each floating-point parameter and input */
  const halfulp_tensor* cotangent; /* needed if `grad` has more than one element */
  int threads;
} halfulp_run_options;

/* Gives the outputs, the kept values, and grad/<name> for each `wrt`. A result that "ideal" could not certify
 * comes with uncertified/<name>, lower/<name> and upper/<name>. `inputs` and `options` may be null. */
halfulp_status halfulp_run(const halfulp_model* model, const halfulp_tensors* inputs,
                           const halfulp_run_options* options, halfulp_tensors** results);

/* Judging a backend. docs/check.md has the method. */

typedef struct halfulp_report halfulp_report;

/* From best to worst. The first two are passes, and the last two are faults. */
typedef enum halfulp_verdict {
  HALFULP_EXACT = 0,
  HALFULP_OK = 1,
  HALFULP_INCONCLUSIVE = 2,
  HALFULP_IMPRECISE = 3,
  HALFULP_WRONG = 4
} halfulp_verdict;

/* "exact", "ok", ... */
const char* halfulp_verdict_name(halfulp_verdict verdict);

typedef struct halfulp_check_options {
  const char* grad; /* the value whose gradients the tensors named grad/<name> are */
  const halfulp_tensor* cotangent;
  const char* profile; /* a built-in name, the path of a JSON file, or JSON text that starts with { */
  const char* rename;  /* the path of a JSON file */
  int fused;           /* as --precision fused */
  int exact_shapes;
  int no_diagnosis;
  int threads;
  uint64_t seed;
} halfulp_check_options;

/* Judges the backend's tensors in `against`. A fault is a verdict of the report, not a failure of this call.
 * `inputs` and `options` may be null. */
halfulp_status halfulp_check(const halfulp_model* model, const halfulp_tensors* inputs,
                             const halfulp_tensors* against, const halfulp_check_options* options,
                             halfulp_report** report);
void halfulp_report_free(halfulp_report* report);

/* The worst of the findings. If this fails, the verdict is HALFULP_INCONCLUSIVE. */
halfulp_status halfulp_report_verdict(const halfulp_report* report, halfulp_verdict* verdict);
/* The first tensor at fault, or null if there is none. */
halfulp_status halfulp_report_first_bad(const halfulp_report* report, const char** name);
halfulp_status halfulp_report_text(const halfulp_report* report, const char** text);
halfulp_status halfulp_report_json(const halfulp_report* report, const char** json);

/* The main fields of one tensor's finding. The JSON has them all. */
typedef struct halfulp_finding {
  halfulp_verdict verdict;
  const char* reason; /* may be empty for a pass */
  const char* cause;  /* a hypothesis of docs/check.md that predicts the error; empty if none does */
  double local_error; /* made since the supplied tensors before it, over the norm of the expected tensor */
  double smallest_visible; /* an error of this size would not have passed */
} halfulp_finding;

halfulp_status halfulp_report_finding(const halfulp_report* report, const char* name,
                                      halfulp_finding* finding);

/* NOLINTEND(modernize-use-nullptr) */

#ifdef __cplusplus
}
#endif

#endif
