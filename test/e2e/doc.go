// Package e2e tests the built commands `bookie` and `ledgerctl` as an operator uses them: as processes on
// loopback, standalone or with a real ZooKeeper. Each file covers one subject, such as segments, repair,
// restores or a full disk. docs_test.go runs commands from the docs, and samples_test.go opens the data of
// earlier releases in testdata. Package harness starts the processes.
//
// `make test-processes` runs the tests. Those that need other programs or a release build have a build tag
// and a make target of their own: browser, dist, kafka and python. The benchmarks here give the figures on
// scale, space, repair and sizing in docs/performance.md.
package e2e
