package engine

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/sstable"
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
				// Pebble searches each damaged block for a flipped bit, which takes long.
				if losses++; t.Failed() {
					return
				}
				survivors := memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: oneOf(random, 0, 0, 50, 100), RNG: random})
				where := fmt.Sprintf("seed %d, power loss %d", seed, losses)
				_, err := checkIngestedTables(survivors, scriptDir)
				assert.NoError(t, err, where)
				assert.NoError(t, s.check(survivors, scriptDir, where), where)
			})
		}
		s = newScript(t, seed, errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isSync(op) {
				losePower()
			}
			return nil
		})), scriptDir)
		require.NoError(t, s.run(steps, losePower))
		require.NoError(t, s.engine.Close())
		require.Greater(t, losses, 2*len(strings.Fields(steps)))
	}
}

// checkIngestedTables has Pebble check every block of the ingested tables. Most reads go straight to their entries, and
// would not notice a torn index or footer. It returns how many tables there are.
func checkIngestedTables(files vfs.FS, bookieDir string) (count int, err error) {
	dir := files.PathJoin(bookieDir, TablesName, pebbledir.StoreName)
	names, err := files.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for _, name := range names {
		if filepath.Ext(name) == ".sst" {
			err = errors.Join(err, checkTable(files, files.PathJoin(dir, name)))
			count++
		}
	}
	return count, err
}

func checkTable(files vfs.FS, path string) error {
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return err
	}
	reader, err := sstable.NewReader(context.Background(), readable, sstable.ReaderOptions{})
	if err != nil {
		return fmt.Errorf("%s: %w", path, errors.Join(err, readable.Close()))
	}
	return errors.Join(reader.ValidateBlockChecksums(), reader.Close())
}

// diskFaults say which operations fail, how many in a row, and with what.
var diskFaults = map[string]struct {
	strikes func(errorfs.Op) bool
	times   int64
	err     error
}{
	"sync": {isSync, 1, syscall.EIO},
	"full": {func(op errorfs.Op) bool {
		return slices.Contains([]errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileWriteAt, errorfs.OpCreate, errorfs.OpFilePreallocate}, op.Kind)
	}, 20, syscall.ENOSPC},
}

// The ways in which a fault makes Pebble end the process without naming the fault.
var (
	// It cannot start a log or finish a blob file.
	pebblesOwnPanics = regexp.MustCompile(`(?s)panic: .*(rotateWAL|fileBufferedWritable\)\.Abort)`)
	// The panic for a log releases the store's locks on its way out, among them one that it does not hold. Another
	// goroutine may then end the process first.
	errorsAfterFailedLog = regexp.MustCompile(`(?s)panic: pebble/record: closed LogWriter|fatal error: sync: unlock of unlocked mutex.*rotateWAL`)
	// A failed Open closes the file cache under a compaction or the collection of statistics. Close waits for both.
	panicsAfterFailedOpen = regexp.MustCompile(`(?s)panic: .*fileCacheKey\.Shard.*DB\)\.(collectTableStats|compact\()`)
)

// wasEndedBy reports whether a child's output shows that its fault has made Pebble end the process.
func wasEndedBy(fault error, output string) bool {
	_, panicked, _ := strings.Cut(output, "panic: ")
	message, _, _ := strings.Cut(panicked, "goroutine")
	if strings.Contains(output, "Error Trace") || strings.Contains(output, "test timed out") {
		return false
	}
	if strings.Contains(output, faultDuringOpen) && panicsAfterFailedOpen.MatchString(output) {
		return true
	}
	if strings.Contains(output, faultInLog) && errorsAfterFailedLog.MatchString(output) {
		return true
	}
	return strings.Contains(message, fault.Error()) || pebblesOwnPanics.MatchString(output)
}

// What a child prints about its fault.
const (
	faultNotReached = "the script ended before the fault"
	faultDuringOpen = "the fault struck while the store was opened"
	faultInLog      = "the fault struck a write-ahead log, or the directory that gets a new one"
)

// Each fault gets a process of its own, since Pebble panics when its log fails.
// A panic is an acceptable end, so the disk is also checked as it is at the fault.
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
				require.True(t, err == nil || wasEndedBy(fault.err, string(output)), "%v:\n%.4000s", child.Args, output)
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
	var s *script
	s = newScript(t, seed, errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if fault.strikes(op) {
			if n := count.Add(1); n >= first && n < first+fault.times {
				s.locked(func() { assert.NoError(t, s.check(memory.CrashClone(vfs.CrashCloneCfg{}), scriptDir, "at the fault")) })
				if s.isOpening.Load() {
					fmt.Println(faultDuringOpen)
				}
				if filepath.Ext(op.Path) == ".log" || op.Path == filepath.Join(scriptDir, pebbledir.StoreName) {
					fmt.Println(faultInLog)
				}
				return fault.err
			}
		}
		return nil
	})), scriptDir)
	err = s.run(steps, func() {
		if count.Load() >= first {
			s.locked(func() {
				require.NoError(t, s.check(memory.CrashClone(vfs.CrashCloneCfg{}), scriptDir, "after a power loss"))
			})
		}
		if s.engine != nil {
			require.NoError(t, s.checkOpen(s.engine, "while it runs"))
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
		require.NoError(t, s.run(steps, func() {}))
		require.NoError(t, s.engine.kill())
		var paths []string
		for _, pattern := range []string{"*-mark", "store/*", "tables/*-mark", "tables/*/*"} {
			matches, err := filepath.Glob(filepath.Join(s.dir, pattern))
			require.NoError(t, err)
			paths = append(paths, matches...)
		}
		noticed := map[string]bool{}
		for _, path := range paths {
			kind := strings.TrimPrefix(filepath.Dir(path), s.dir) + "/*" + filepath.Ext(path)
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			used := len(content)
			if filepath.Ext(path) == ".log" {
				used = max(1, len(bytes.TrimRight(content, "\x00")))
			}
			for try := 0; try < max(6, 36 / *diskStride) && len(content) > 0; try++ {
				// Footers are at the end, and the records of a reused log at the start.
				edge := s.random.IntN(min(len(content), 100))
				at := []int{s.random.IntN(used), edge, max(0, used-1-edge)}[try%3]
				damaged, where := content[:at], fmt.Sprintf("seed %d, %s cut at %d", seed, filepath.Base(path), at)
				if try%2 == 0 {
					damaged, where = slices.Clone(content), strings.Replace(where, "cut", "flipped", 1)
					damaged[at] ^= 1 << s.random.IntN(8)
				}
				require.NoError(t, errors.Join(os.RemoveAll(scratch), os.CopyFS(scratch, os.DirFS(s.dir))))
				require.NoError(t, os.WriteFile(scratch+strings.TrimPrefix(path, s.dir), damaged, 0o600))
				if s.check(vfs.Default, scratch, where) != nil {
					noticed[kind] = true
				}
			}
		}
		require.Subset(t, noticed, map[string]bool{
			"/store/*.log": true, "/store/*.sst": true, "/store/*.blob": true, "/tables/store/*.sst": true, "/tables/open/*.sst": true,
		})
	}
}

// Pebble takes damage in its manifest for the manifest's end, and forgets the tables that follow.
func TestDamagedManifestIsRefusedWhateverFollows(t *testing.T) {
	t.Parallel()
	for steps, dir := range map[string]string{
		"a1 f2 R0 a1": "", "a1 F0 a1": "", "L1 a1": "", "L1 L2 d2": "", "L3 a1 f2 R0 a1": "", "V0 I1 T0 I2": TablesName,
	} {
		s := newScript(t, 0, vfs.Default, t.TempDir())
		require.NoError(t, s.run(steps, func() {}))
		require.NoError(t, s.engine.Close())
		manifests, err := filepath.Glob(filepath.Join(s.dir, dir, pebbledir.StoreName, "MANIFEST-*"))
		require.NoError(t, err)
		path := slices.Max(manifests)
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		for at := range content {
			flipped := slices.Clone(content)
			flipped[at] ^= 1 << (at % 8)
			for _, damaged := range [][]byte{flipped, content[:at]} {
				require.NoError(t, os.WriteFile(path, damaged, 0o600))
				require.ErrorIs(t, s.check(vfs.Default, s.dir, steps), pebbledir.ErrDamaged, "%s, at %d", steps, at)
			}
		}
		require.NoError(t, os.WriteFile(path, content, 0o600))
		require.NoError(t, s.check(vfs.Default, s.dir, steps), "a refusal changes nothing")
	}
}
