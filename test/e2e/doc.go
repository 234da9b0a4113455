// Package e2e tests the built commands, as processes, against a real ZooKeeper.
package e2e
