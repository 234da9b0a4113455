// Package bench compares Daybook with Apache BookKeeper, NATS JetStream, Apache Kafka and the bare disk, on
// this machine. `make bench` runs it, and docs/performance.md has the results. It is a module of its own,
// which keeps those systems' dependencies out of Daybook's.
//
// Start with BenchmarkCompare in compare_test.go; kafka_test.go has the comparison with Kafka. In each round
// it starts one system after another (systems_test.go), and measures the same workloads on each
// (work_test.go). The load comes from a driver, which is a client process that carries out the orders of
// package order: command driver in Go, or bookkeeper/Driver.java. table_test.go and plot_test.go report the
// medians of the rounds.
package bench
