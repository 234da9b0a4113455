// Package chaos runs clients of segments, logs and Kafka's protocol against real processes that are killed,
// paused and cut off, and checks everything that the clients were told. Unlike package sim it covers the
// whole program, but a seed repeats only the faults and not their timing.
//
// Start with TestProcessFaults in chaos_test.go. Its cluster (cluster_test.go) is three ZooKeeper servers and
// five bookies behind proxies. A round injects every kind of fault once, while workers (clients_test.go)
// compete for segments and logs, and record each answer in a history. At the round's end the content is read
// back, and history_test.go checks that every acknowledged write is there once and that the history is
// linearizable. kafka_test.go has the producer, and outage_test.go and bulk_linux_test.go have
// tests of single faults.
package chaos
