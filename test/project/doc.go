// Package project tests the shape of the repository itself: what a client
// links, what the public packages expose, and the check that precedes a test run.
package project
