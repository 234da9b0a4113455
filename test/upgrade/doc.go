// Package upgrade runs this tree's programs together with those of the last release. Its tests need the build tag `upgrade`.
package upgrade
