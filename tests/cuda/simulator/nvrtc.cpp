// Stands in for NVRTC. What it "compiles" a kernel to is its source, which the simulated driver builds.
#include <cstring>
#include <string>

typedef std::string *Program;
#define API extern "C" int

API nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 999, 0; }
API nvrtcGetNumSupportedArchs(int *count) { return *count = 2, 0; }
API nvrtcGetSupportedArchs(int *each) { return each[0] = 75, each[1] = 90, 0; }
API nvrtcCreateProgram(Program *program, const char *source) { return *program = new std::string(source), 0; }
API nvrtcDestroyProgram(Program *program) { return delete *program, 0; }
API nvrtcCompileProgram() { return 0; }
API nvrtcGetCUBINSize(Program program, size_t *size) { return *size = program->size() + 1, 0; }
API nvrtcGetCUBIN(Program program, char *code) { return strcpy(code, program->c_str()), 0; }
API nvrtcGetPTXSize(Program program, size_t *size) { return nvrtcGetCUBINSize(program, size); }
API nvrtcGetPTX(Program program, char *code) { return nvrtcGetCUBIN(program, code); }
