package directio

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestLoansGoToTheDiskWithoutACopy(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "table"), rand.New(rand.NewPCG(1, 1))
	sizes := &writeSizes{File: create(t, vfs.Default, path)}
	file := NewWriter(sizes)
	var want []byte
	const loans = 40
	for i := range loans {
		start := random.IntN(2) * random.IntN(SectorBytes)
		data := harness.RandomBytes(byte(i), start+LeastLoanBytes+random.IntN(2<<random.IntN(23)))[start:]
		gap := make([]byte, Gap(int64(len(want)), data))
		_, err := file.Write(gap)
		require.NoError(t, errors.Join(err, file.Lend(data)))
		want = append(append(want, gap...), data...)
		if random.IntN(4) == 0 {
			require.NoError(t, file.SyncSectors())
		}
	}
	require.NoError(t, file.Close())
	require.True(t, string(want) == harness.ReadFile(t, path))
	for _, size := range sizes.all {
		require.LessOrEqual(t, size, 2*stripeBytes+SectorBytes, "only the ends of loans pass through the buffer")
	}
}

func TestLoansAreWholeStripesOfTheFile(t *testing.T) {
	file, data := NewWriter(create(t, vfs.NewMem(), "table")), alignedCopy(make([]byte, 3*LeastLoanBytes))
	for _, start := range []int{0, 5000, 70_000, 100} {
		_, err := file.Write(make([]byte, SectorBytes+Gap(int64(len(file.pending)), data[start:])))
		require.NoError(t, errors.Join(err, file.Lend(data[start:])))
	}
	require.Len(t, file.loans, 4)
	for _, l := range file.loans {
		require.Zero(t, l.at%stripeBytes)
		require.Zero(t, len(l.data)%stripeBytes)
	}
	require.NoError(t, file.Close())
}

func TestLoanThatLacksItsGapIsCopied(t *testing.T) {
	path, data := filepath.Join(t.TempDir(), "table"), alignedCopy(harness.RandomBytes(1, 2*LeastLoanBytes))[1:]
	file := NewWriter(create(t, vfs.Default, path))
	require.NoError(t, errors.Join(file.Lend(data), file.Close()))
	require.True(t, string(data) == harness.ReadFile(t, path))
}

// redirectedFile gives another file's descriptor for system calls that go around it.
type redirectedFile struct {
	vfs.File
	other *os.File
}

func (f redirectedFile) Fd() uintptr { return f.other.Fd() }

func TestLoanGetsPastAFullDiskButNotPastOtherFailures(t *testing.T) {
	for flags, failure := range map[int]error{os.O_WRONLY: nil, os.O_RDONLY: syscall.EBADF} {
		full, err := os.OpenFile("/dev/full", flags, 0)
		require.NoError(t, err)
		path, data := filepath.Join(t.TempDir(), "table"), alignedCopy(harness.RandomBytes(1, LeastLoanBytes))
		file := NewWriter(create(t, vfs.Default, path))
		file.File = redirectedFile{file.File, full}
		_ = file.Lend(data) // the sync reports any error
		require.ErrorIs(t, file.SyncSectors(), failure)
		require.ErrorIs(t, file.Close(), failure)
		require.NoError(t, full.Close())
		require.Equal(t, failure == nil, string(data) == harness.ReadFile(t, path))
	}
}

// fillingFile is a pipe, which takes only so much at once, like a disk that fills. Its Write keeps the rest, or fails.
type fillingFile struct {
	vfs.File
	pipe [2]int
	rest []byte
	err  error
}

func newFillingFile(t *testing.T, err error) *fillingFile {
	f := &fillingFile{File: create(t, vfs.NewMem(), "table"), err: err}
	require.NoError(t, unix.Pipe2(f.pipe[:], unix.O_NONBLOCK))
	t.Cleanup(func() { require.NoError(t, errors.Join(unix.Close(f.pipe[0]), unix.Close(f.pipe[1]))) })
	return f
}

func (f *fillingFile) Fd() uintptr { return uintptr(f.pipe[1]) }

func (f *fillingFile) Write(p []byte) (int, error) {
	defer clear(p)
	f.rest = append(f.rest, p...)
	return len(p), f.err
}

func TestLoanThatIsWrittenInPartIsFinishedThroughTheFile(t *testing.T) {
	want := harness.RandomBytes(1, 2<<20)
	for _, failure := range []error{nil, syscall.ENOSPC} {
		filling, data := newFillingFile(t, failure), alignedCopy(want)
		file := &Writer{File: filling, pending: make([]byte, 0, writeBytes)}
		_ = file.Lend(data) // the sync reports any error
		require.ErrorIs(t, file.SyncSectors(), failure)
		require.True(t, string(want) == string(data), "the caller's bytes are left alone")
		if failure == nil {
			first := make([]byte, len(want))
			n, err := unix.Read(filling.pipe[0], first)
			require.NoError(t, err)
			require.True(t, n < len(want) && string(want) == string(first[:n])+string(filling.rest))
		}
	}
}
