TESTS += tests/monitor/vm.t tests/monitor/gvisor.t
