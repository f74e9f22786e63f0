/* Judges a backend's dump of a model, and prints the report. Exits with 0 for a pass. */
#include <stdio.h>

#include <halfulp/halfulp.h>

int main(int argc, char** argv) {
  halfulp_model* model = NULL;
  halfulp_tensors *inputs = NULL, *dump = NULL;
  halfulp_report* report = NULL;
  halfulp_verdict verdict;
  const char* text;
  int status = 2;

  if (argc != 4) {
    fputs("usage: check_dump MODEL INPUTS DUMP\n", stderr);
  } else if (halfulp_model_load(argv[1], &model) || halfulp_tensors_load(argv[2], &inputs) ||
             halfulp_tensors_load(argv[3], &dump) || halfulp_check(model, inputs, dump, NULL, &report) ||
             halfulp_report_verdict(report, &verdict) || halfulp_report_text(report, &text)) {
    fprintf(stderr, "check_dump: %s\n", halfulp_message());
  } else {
    fputs(text, stdout);
    status = verdict > HALFULP_OK;
  }
  halfulp_report_free(report);
  halfulp_tensors_free(dump);
  halfulp_tensors_free(inputs);
  halfulp_model_free(model);
  return status;
}
