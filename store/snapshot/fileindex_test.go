package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"reflect"
	"testing"
)

func sampleIndex(t testing.TB) (*FileIndex, []byte) {
	index := &FileIndex{Source: NewVersion(), Epoch: NewVersion(), Root: &FileNode{IsDir: true, Children: []*FileNode{
		{Name: "dir", IsDir: true, Children: []*FileNode{{Name: "\xff", Links: 2, Stamp: 7, CtimeTrusted: true}}},
		{Name: "file", Version: NewVersion()},
	}}}
	var stored bytes.Buffer
	must(t, index.Encode(&stored))
	return index, stored.Bytes()
}

func TestAStoredFileIndexIsReadCompletelyOrRefused(t *testing.T) {
	index, stored := sampleIndex(t)
	if got, err := DecodeFileIndex(stored); err != nil || !reflect.DeepEqual(got, index) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for i := range stored {
		flipped := bytes.Clone(stored)
		flipped[i] ^= 0x80
		for _, damaged := range [][]byte{stored[:i], flipped} {
			if _, err := DecodeFileIndex(damaged); !errors.Is(err, ErrDamaged) {
				t.Fatalf("damage at byte %d gives %v", i, err)
			}
		}
	}
	if _, err := DecodeFileIndex([]byte("stowage-file-index 2\n")); !errors.Is(err, ErrNewer) {
		t.Errorf("a newer format gives %v", err)
	}
}

func TestABaseIndexThatIsOutOfOrderIsRefused(t *testing.T) {
	index, _ := sampleIndex(t)
	for _, keys := range [][]string{{"1/a"}, {"0/", "1/b", "1/a"}, {"0/", "2/a"}, {"0/", "0/"}, {"0/", "1/.."}, {"7"}} {
		base := func(yield func(Entry, error) bool) {
			for _, key := range keys {
				if !yield(Entry{Key: key}, nil) {
					return
				}
			}
		}
		err := index.Compare(t.Context(), base, func(FileDifference) error { return nil })
		if !errors.Is(err, ErrInvalid) {
			t.Errorf("%q gives %v", keys, err)
		}
	}
}

func FuzzFileIndex(f *testing.F) {
	_, stored := sampleIndex(f)
	f.Add(stored[:len(stored)-crc32.Size])
	f.Fuzz(func(t *testing.T, data []byte) {
		index, err := DecodeFileIndex(binary.BigEndian.AppendUint32(bytes.Clone(data), crc32.ChecksumIEEE(data)))
		if err != nil {
			return
		}
		must(t, index.Compare(t.Context(), index.Entries(), func(d FileDifference) error {
			if d.Depth > 0 {
				t.Errorf("%q differs from itself", d.Key)
			}
			return nil
		}))
	})
}

func FuzzFileKey(f *testing.F) {
	f.Add("2/caf%E9")
	f.Fuzz(func(t *testing.T, key string) {
		depth, name, err := ParseFileKey(key)
		if err == nil && (depth < 0 || name == ".." || bytes.ContainsAny([]byte(name), "/\x00")) {
			t.Errorf("%q gives %q at depth %d", key, name, depth)
		}
	})
}
