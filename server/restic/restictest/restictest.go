// Package restictest finds the restic programs that tests run, and makes repositories that are quick to open.
package restictest

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/crypto/poly1305" //nolint:staticcheck // restic's format uses it.
	"golang.org/x/crypto/scrypt"

	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
)

// Password opens the repositories that [Init] makes.
const Password = "correct horse battery"

// System returns the path of the system's restic.
func System(t testing.TB) string {
	need.Program(t, "restic")
	path, _ := exec.LookPath("restic")
	return path
}

// Newer returns the path of the recent restic that .ci/install puts in a prefix of its own.
func Newer(t testing.TB) string {
	path := filepath.Join(cmp.Or(os.Getenv("STOWAGE_TOOLS"), "/opt/stowage-tools"), "restic/bin/restic")
	need.Program(t, path)
	return path
}

// Each runs a test with both programs, in parallel.
func Each(t *testing.T, test func(t *testing.T, program string)) {
	t.Parallel()
	for name, find := range map[string]func(testing.TB) string{"system": System, "newer": Newer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, find(t))
		})
	}
}

// Init makes an empty repository, and returns its directory. `restic init` tunes the key derivation so that each later
// command spends half a second on it, and has no setting for that. This key takes no time, and protects nothing.
func Init(t testing.TB) string {
	dir := filepath.Join(t.TempDir(), "repository")
	for _, name := range []string{"data", "index", "keys", "locks", "snapshots"} {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, name), 0o700))
	}
	master, salt := random(64), random(64)
	user, err := scrypt.Key([]byte(Password), salt, 2, 1, 1, 64)
	require.NoError(t, err)
	masterJSON, err := json.Marshal(map[string]any{
		"encrypt": master[:32], "mac": map[string][]byte{"k": master[32:48], "r": master[48:]},
	})
	require.NoError(t, err)
	key, err := json.Marshal(map[string]any{
		"kdf": "scrypt", "N": 2, "r": 1, "p": 1, "salt": salt, "data": seal(user, masterJSON),
	})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(fmt.Sprintf("%s/keys/%x", dir, sha256.Sum256(key)), key, 0o600))
	config := fmt.Appendf(nil, `{"version":2,"id":"%x","chunker_polynomial":"3da3358b4dc173"}`, random(32))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config"), seal(master, config), 0o600))
	return dir
}

func random(count int) []byte {
	data := make([]byte, count)
	rand.Read(data)
	return data
}

// seal encrypts with AES-256 in counter mode, and appends a Poly1305-AES tag, as restic's design document specifies.
func seal(key, plain []byte) []byte {
	nonce, sealed := random(aes.BlockSize), make([]byte, len(plain))
	block, _ := aes.NewCipher(key[:32])
	cipher.NewCTR(block, nonce).XORKeyStream(sealed, plain)
	var macKey [32]byte
	var tag [poly1305.TagSize]byte
	copy(macKey[:], key[48:])
	block, _ = aes.NewCipher(key[32:48])
	block.Encrypt(macKey[16:], nonce)
	poly1305.Sum(&tag, sealed, &macKey)
	return append(append(nonce, sealed...), tag[:]...)
}

// DamageLargestPack changes a byte in the middle of a repository's largest pack.
func DamageLargestPack(t testing.TB, repository string) {
	var path string
	var largest []byte
	packs := filepath.Join(repository, "data")
	require.NoError(t, filepath.WalkDir(packs, func(at string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(at); len(data) > len(largest) {
			path, largest = at, data
		}
		return err
	}))
	largest[len(largest)/2]++
	require.NoError(t, os.Chmod(path, 0o600))
	require.NoError(t, os.WriteFile(path, largest, 0o600))
}
