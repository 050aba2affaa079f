"""Run converted encoders on OpenVINO, in float32 or int8."""
