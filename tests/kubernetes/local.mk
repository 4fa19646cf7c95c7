if LINUX
TESTS += tests/kubernetes/kubernetes.t tests/kubernetes/kubeconfig.t
SANITIZED_TESTS += tests/kubernetes/kubeconfig.t
endif
