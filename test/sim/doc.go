// Package sim is a deterministic simulation. It runs Daybook's own ledger writer, recovery, bookie admission
// rules, segments, logs and journal on a simulated network, disks and metadata store. One seed decides every
// fault and every order of events, so a failure replays exactly: it prints a trace, and the command that
// repeats it.
//
// A run is a world (world_test.go), which is a queue of events in simulated time. A scenario starts clients,
// and injects faults for a while (faults_test.go). Safety is checked at every step. Once the faults end, the
// scenario also requires progress. The tests in sim_test.go play a scenario on many seeds. Each lists rare
// situations, and fails if no seed has reached one of them, so that coverage is not lost unnoticed.
//
// There are three levels of scenario, each built on the one before:
//
//   - One ledger (ledger_test.go, disks_test.go, reuse_test.go). driver_test.go does the I/O of the real
//     state machines, bookie_test.go and metadata_test.go model the servers, and history_test.go checks the
//     ledger.
//   - One segment or log, with competing owners (tier_test.go, segment_test.go, log_test.go). That code
//     blocks and has goroutines of its own, which bridge_test.go makes deterministic. stream_test.go checks
//     what the clients are told.
//   - The same with the journal, while the metadata store is rolled back, wiped and restored
//     (restore_scenario_test.go, rollback_test.go, restore_test.go). lineage_test.go checks that no
//     acknowledged change is lost.
//
// gRPC, placement and the clients' failover are not simulated. Package chaos covers those.
package sim
