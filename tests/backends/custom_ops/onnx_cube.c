// The operator tests.Cube for ONNX Runtime, whose wheel has no C header.
// Its API is a table of functions that only ever grows, so each is called here by its place.
#include <stddef.h>
#include <stdint.h>

enum {
  CREATE_DOMAIN = 26, ADD_TO_DOMAIN = 27, ADD_DOMAIN = 28, GET_DATA = 51, GET_RANK = 61, GET_DIMENSIONS = 62,
  GET_COUNT = 64, GET_SHAPE = 65, GET_INPUT = 90, GET_OUTPUT = 91, RELEASE_SHAPE = 99
};
enum { API_VERSION = 14, FLOAT32 = 1, MOST_DIMENSIONS = 32 };

static void **api;
#define CALL(place, ...) ((void *(*)(void *, ...))api[place])(__VA_ARGS__)

static void *create(void) { return &api; }
static const char *name(void) { return "Cube"; }
static const char *on_the_cpu(void) { return NULL; }
static int type(void) { return FLOAT32; }
static size_t one(void) { return 1; }
static int usual(void) { return 0; }  // Operands are required, and in ordinary memory.
static void destroy(void) {}

static void compute(void *kernel, void *context) {
  void *input, *output, *shape;
  float *x, *y;
  size_t rank, count;
  int64_t dimensions[MOST_DIMENSIONS];
  CALL(GET_INPUT, context, (size_t)0, &input);
  CALL(GET_SHAPE, input, &shape);
  CALL(GET_RANK, shape, &rank);
  CALL(GET_DIMENSIONS, shape, dimensions, rank);
  CALL(GET_COUNT, shape, &count);
  CALL(RELEASE_SHAPE, shape);
  CALL(GET_OUTPUT, context, (size_t)0, dimensions, rank, &output);
  CALL(GET_DATA, input, &x);
  CALL(GET_DATA, output, &y);
  for (size_t i = 0; i < count; i++) y[i] = x[i] * x[i] * x[i];
}

static struct { uint32_t version; void *functions[64]; } cube = {
    API_VERSION,
    {create, name, on_the_cpu, type, one, type, one, compute, destroy, usual, usual, usual, one, one, one, one}};

void *RegisterCustomOps(void *options, void **(**get_api)(uint32_t)) {
  void *domain;
  api = (*get_api)(API_VERSION);
  CALL(CREATE_DOMAIN, "tests", &domain);
  CALL(ADD_TO_DOMAIN, domain, &cube);
  return CALL(ADD_DOMAIN, options, domain);
}
