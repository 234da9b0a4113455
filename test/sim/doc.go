// Package sim runs Daybook's own writer, recovery, bookie admission, segments, logs
// and journal on a simulated network, disks and metadata store. One seed decides
// every fault and every order of events, so a failure replays exactly.
package sim
