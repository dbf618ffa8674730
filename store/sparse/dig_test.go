package sparse_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"stowage.dev/stowage/store/sparse"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
)

func TestDiggingHolesChangesNoByteAndNoMetadata(t *testing.T) {
	dir, random, mtime := need.TempDir(t), rand.New(rand.NewPCG(1, 2)), time.Unix(1e9, 7)
	contents := make([][]byte, 12)
	for i := range contents {
		data := make([]byte, 1+random.IntN(3<<20))
		file, err := os.OpenFile(filepath.Join(dir, strconv.Itoa(i)), os.O_WRONLY|os.O_CREATE, 0o400)
		require.NoError(t, err)
		require.NoError(t, file.Truncate(int64(len(data))))
		for run := range 6 { // Runs of zeros with at most one other byte, between real holes.
			start := random.IntN(len(data))
			end := min(len(data), start+1+random.IntN(1<<20))
			data[[]int{start, end - 1}[i%2]] = byte(run % 3)
			_, err = file.WriteAt(data[start:end], int64(start))
			require.NoError(t, err)
		}
		require.NoError(t, file.Close())
		require.NoError(t, os.Chtimes(file.Name(), mtime, mtime))
		contents[i] = data
	}
	require.NoError(t, sparse.DigHolesInTree(t.Context(), dir))
	for i, data := range contents {
		file, err := os.Open(filepath.Join(dir, strconv.Itoa(i)))
		require.NoError(t, err)
		defer file.Close()
		got, _ := os.ReadFile(file.Name())
		info, err := file.Stat()
		require.NoError(t, err)
		require.True(t, bytes.Equal(got, data) && info.Mode() == 0o400 && info.ModTime().Equal(mtime),
			"file %d changed", i)
		blocks := info.Sys().(*syscall.Stat_t).Blocks
		require.True(t, blocks*512 <= 256<<10, "file %d still takes %d blocks", i, blocks)
	}
}
