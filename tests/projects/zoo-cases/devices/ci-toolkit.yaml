name: zoo
suites:
  default:
    devices: {variable: CUDA_VISIBLE_DEVICES, pool: [left, right]}
