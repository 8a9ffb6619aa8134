name: zoo
suites:
  default:
    requires: [pytest-cov, pytest-rerunfailures, pytest-timeout, pytest-xdist]
