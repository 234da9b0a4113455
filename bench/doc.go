// Package bench compares Daybook with Apache BookKeeper, NATS JetStream and the disk, on this machine.
// It is a module of its own, which keeps their dependencies out of Daybook's.
package bench
