// Package chaos runs clients of both tiers against real processes that are killed,
// stopped and cut off, and checks all that the clients were told.
package chaos
