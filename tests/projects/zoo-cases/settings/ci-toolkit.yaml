name: zoo
suites:
  default:
    requires: [pytest-cov, pytest-timeout, pytest-xdist]
