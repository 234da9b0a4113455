// Package upgrade runs this tree's programs together with those of the last release, which it builds from the
// repository's history. Its tests need the build tag `upgrade`; `make test-upgrade` runs them.
//
// upgrade_test.go upgrades a cluster one server at a time, takes one server back, and lets the cluster's
// format move up. Meanwhile the writers of load_test.go must see no error, and the data that the release
// stored (old_data_test.go) must stay readable. metadata_bench_test.go compares the cost of changes to the
// metadata in the two versions.
package upgrade
