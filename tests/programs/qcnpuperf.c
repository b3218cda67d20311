/* Stands in for Qualcomm's library, with its functions and made-up values. With SILENT, the DSP does not answer. */
static int thing;

void *qcom_dsp_open(int domain) { return domain == 3 ? &thing : 0; }
void qcom_dsp_close(void *handle) {}

void *qcom_dsp_get_prof_data(void *handle, int *count) {
#ifdef SILENT
    return 0;
#endif
    *count = 4;
    return handle;
}

float qcom_dsp_prof_get_q6_utilization(void *snapshot) { return snapshot ? 40 : 0; }
float qcom_dsp_prof_get_hvx_utilization(void *snapshot) { return snapshot ? 12.5 : 0; }
float qcom_dsp_prof_get_hmx_utilization(void *snapshot) { return snapshot ? 3 : 0; }
unsigned qcom_dsp_prof_get_q6_clock(void *snapshot) { return snapshot ? 1171200 : 0; }
