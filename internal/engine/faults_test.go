package engine

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

var failing = flag.String("failing", "", "KIND:N:SEED has TestFailingDisk meet that one fault, in this process")

func isSync(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSyncTo
}

// Power fails just before each sync, and after each answer. Some unsynced blocks may survive.
func TestPowerLossAtEverySync(t *testing.T) {
	t.Parallel()
	for seed := range *diskSeeds {
		memory, random, losses := vfs.NewCrashableMem(), rand.New(rand.NewPCG(uint64(seed), 1)), 0
		var s *script
		losePower := func() {
			s.locked(func() {
				losses++
				survivors := memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: oneOf(random, 0, 0, 50, 100), RNG: random})
				where := fmt.Sprintf("seed %d, power loss %d", seed, losses)
				assert.NoError(t, s.judge(survivors, scriptDir, where), where)
			})
		}
		s = newScript(t, seed, errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isSync(op) {
				losePower()
			}
			return nil
		})), scriptDir)
		require.NoError(t, s.run(losePower))
		require.NoError(t, s.engine.Close())
		require.Greater(t, losses, 2*len(strings.Fields(steps)))
	}
}

// diskFaults say which operations fail, how many in a row, and with what.
var diskFaults = map[string]struct {
	strikes func(errorfs.Op) bool
	times   int64
	err     error
}{
	"sync": {isSync, 1, syscall.EIO},
	"full": {func(op errorfs.Op) bool {
		return op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpFileWriteAt || op.Kind == errorfs.OpCreate
	}, 20, syscall.ENOSPC},
}

const faultNotReached = "the script ended before the fault"

// Each fault gets a process of its own, since Pebble panics when its log fails.
// That is a loud end, and leaves one of the states of TestPowerLossAtEverySync.
func TestFailingDisk(t *testing.T) {
	if *failing != "" {
		meetFault(t)
		return
	}
	t.Parallel()
	for kind, fault := range diskFaults {
		for seed := range *diskSeeds {
			met := 0
			for n := 1 + seed%*diskStride; ; n, met = n+*diskStride, met+1 {
				child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestFailingDisk$", "-test.timeout=1m", fmt.Sprintf("-failing=%s:%d:%d", kind, n, seed))
				child.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
				output, err := child.CombinedOutput()
				_, panicked, _ := strings.Cut(string(output), "panic: ")
				loud := strings.Contains(strings.Split(panicked, "goroutine")[0], fault.err.Error()) || strings.Contains(panicked, "rotateWAL")
				require.True(t, err == nil || loud && !strings.Contains(string(output), "Error Trace"), "%v:\n%.4000s", child.Args, output)
				if strings.Contains(string(output), faultNotReached) {
					break
				}
			}
			require.Positive(t, met)
		}
	}
}

func meetFault(t *testing.T) {
	var kind string
	var first int64
	var seed int
	_, err := fmt.Sscan(strings.ReplaceAll(*failing, ":", " "), &kind, &first, &seed)
	require.NoError(t, err)
	memory, fault := vfs.NewCrashableMem(), diskFaults[kind]
	var count atomic.Int64
	s := newScript(t, seed, errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if fault.strikes(op) {
			if n := count.Add(1); n >= first && n < first+fault.times {
				return fault.err
			}
		}
		return nil
	})), scriptDir)
	err = s.run(func() {
		if count.Load() >= first {
			require.NoError(t, s.judge(memory.CrashClone(vfs.CrashCloneCfg{}), scriptDir, "after a power loss"))
		}
		if s.engine != nil {
			require.NoError(t, s.judgeOpen(s.engine, "while it runs"))
		}
	})
	if count.Load() < first {
		require.NoError(t, err)
		fmt.Println(faultNotReached)
	} else if err != nil {
		require.ErrorContains(t, err, fault.err.Error())
	}
}

// Each real file in turn has a byte flipped, or is cut short.
func TestDamagedFiles(t *testing.T) {
	t.Parallel()
	for seed := range *diskSeeds {
		s, scratch := newScript(t, seed, vfs.Default, t.TempDir()), filepath.Join(t.TempDir(), "copy")
		require.NoError(t, s.run(func() {}))
		require.NoError(t, s.engine.Close())
		paths, err := filepath.Glob(filepath.Join(s.dir, pebbledir.StoreName, "*"))
		require.NoError(t, err)
		noticed := map[string]bool{}
		for _, path := range append(paths, filepath.Join(s.dir, pebbledir.MarkName)) {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			for try := 0; try < 36 / *diskStride && len(content) > 0; try++ {
				// Every other place is near the end, where footers and the latest records are.
				at := len(content) - 1 - s.random.IntN(min(len(content), []int{math.MaxInt, 400}[try/2%2]))
				damaged, where := content[:at], fmt.Sprintf("seed %d, %s cut at %d", seed, filepath.Base(path), at)
				if try%2 == 0 {
					damaged, where = slices.Clone(content), strings.Replace(where, "cut", "flipped", 1)
					damaged[at] ^= 1 << s.random.IntN(8)
				}
				require.NoError(t, errors.Join(os.RemoveAll(scratch), os.CopyFS(scratch, os.DirFS(s.dir))))
				require.NoError(t, os.WriteFile(scratch+strings.TrimPrefix(path, s.dir), damaged, 0o600))
				if s.judge(vfs.Default, scratch, where) != nil {
					noticed[filepath.Ext(path)] = true
				}
			}
		}
		require.Subset(t, noticed, map[string]bool{".log": true, ".sst": true, ".blob": true})
	}
}

// Pebble takes damage in its manifest for the manifest's end, and forgets the tables that follow.
func TestLostIngestionIsNoticedWhateverFollows(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"I1", "I1 a1", "I1 I2 d2", "I1 I2 t2", "I1 I2 d2 I3 d3", "I1 w1"} {
		memory := vfs.NewCrashableMem()
		s := newScript(t, 0, memory, scriptDir)
		s.engine = startOn(t, memory).Engine
		before := memory.CrashClone(vfs.CrashCloneCfg{})
		for _, step := range strings.Fields(lost) {
			require.NoError(t, s.step(rune(step[0]), uint64(step[1]-'0')))
		}
		after := memory.CrashClone(vfs.CrashCloneCfg{})
		require.NoError(t, s.judge(memory.CrashClone(vfs.CrashCloneCfg{}), scriptDir, lost))
		names, err := before.List(scriptDir + "/store")
		require.NoError(t, err)
		manifest := scriptDir + "/store/" + slices.Max(slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "MANIFEST") }))
		require.NoError(t, vfs.CopyAcrossFS(before, manifest, after, manifest))
		assert.ErrorContains(t, s.judge(after, scriptDir, lost), "lost ingested tables", lost)
	}
}
