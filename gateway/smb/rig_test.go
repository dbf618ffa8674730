package smb

import (
	"bytes"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/access/accesstest"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/test/need"
)

// rig is a gateway with a real smbd. Its clients come from two addresses.
type rig struct {
	*Gateway
	t      *testing.T
	store  *accesstest.Store
	ports  map[string]string // By the client's address.
	faults atomic.Int64
	log    syncBuffer
	full   atomic.Pointer[string] // The last advice.
	sent   syncBuffer             // All that went to clients.
}

const here, there = "127.0.0.1", "127.0.0.2"

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// fakeAddressListener makes all its clients appear to come from one address, since smbclient can't choose its own.
type fakeAddressListener struct {
	net.Listener
	as   string
	sent *syncBuffer
}

type fakeAddressConn struct {
	net.Conn
	fakeAddressListener fakeAddressListener
}

func (l fakeAddressListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return fakeAddressConn{conn, l}, err
}

func (c fakeAddressConn) RemoteAddr() net.Addr {
	return &net.TCPAddr{IP: net.ParseIP(c.fakeAddressListener.as), Port: 50000}
}

func (c fakeAddressConn) Write(p []byte) (int, error) {
	_, _ = c.fakeAddressListener.sent.Write(p)
	return c.Conn.Write(p)
}

func newRig(t *testing.T, edits ...func(*Config)) *rig {
	t.Parallel()
	need.Program(t, "smbclient", "stdbuf")
	_, err := findPrograms()
	need.That(t, err == nil, "Samba and nss_wrapper")
	dir, err := os.MkdirTemp("", "smb state")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o711))

	r := &rig{t: t, store: accesstest.New(t), ports: map[string]string{}}
	r.store.Dir = filepath.Join(dir, "pool %U\n[evil]\\ \"$x")
	must(t, os.Mkdir(r.store.Dir, 0o711))

	config := Config{
		Table: r.store.Table, StateDir: filepath.Join(dir, "smb"),
		Log:     slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		OnFault: func(error) { r.faults.Add(1) }, OnFull: func(_ store.ID, advice string) { r.full.Store(&advice) },
	}
	for _, edit := range edits {
		edit(&config)
	}
	r.Gateway, err = Start(t.Context(), config)
	must(t, err)
	// A slow machine must not turn a fence into a kill.
	r.closeTimeout, r.unavailableTimeout = time.Minute, time.Minute
	t.Cleanup(func() {
		must(t, r.Close())
		if t.Failed() {
			t.Log(r.log.String())
		}
	})
	for _, address := range []string{here, there} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		_, r.ports[address], _ = net.SplitHostPort(listener.Addr().String())
		go func() { _ = r.Serve(fakeAddressListener{listener, address, &r.sent}) }()
	}
	return r
}

// add publishes a volume whose user is u-NAME, with the password p-NAME.
func (r *rig) add(name string, edits ...func(*access.Export)) *accesstest.Volume {
	return r.store.AddTree(name, append([]func(*access.Export){func(e *access.Export) {
		e.Protocols, e.Share = []access.Protocol{access.SMB}, &access.Share{User: "u-" + name, Password: "p-" + name}
	}}, edits...)...)
}

func grants(list ...access.Grant) func(*access.Export) {
	return func(e *access.Export) { e.Grants = list }
}

func grant(network string, rights access.Rights) access.Grant {
	return access.Grant{Network: netip.MustParsePrefix(network), Rights: rights}
}

func (r *rig) smbclient(from, name string, args ...string) *exec.Cmd {
	command := exec.CommandContext(r.t.Context(), "stdbuf", append([]string{
		"--input=0", "smbclient", // Else it waits for input that it has already read.
		"//127.0.0.1/" + name, "--configfile", os.DevNull, "--port", r.ports[from], "--timeout", "60",
		"--user", "u-" + name + "%p-" + name,
	}, args...)...)
	command.Dir = r.store.Dir
	return command
}

// try returns what smbclient printed, and whether all went well.
func (r *rig) try(from, name, commands string, args ...string) (string, bool) {
	output, err := r.smbclient(from, name, append(args, "--command", commands)...).CombinedOutput()
	return string(output), err == nil && !bytes.Contains(output, []byte("NT_STATUS_"))
}

func (r *rig) works(from, name, commands string, args ...string) string {
	r.t.Helper()
	output, ok := r.try(from, name, commands, args...)
	if !ok {
		r.t.Fatalf("%s on %s from %s %v failed:\n%s", commands, name, from, args, output)
	}
	return output
}

func (r *rig) fails(want, from, name, commands string, args ...string) {
	r.t.Helper()
	if output, ok := r.try(from, name, commands, args...); ok || !strings.Contains(output, want) {
		r.t.Fatalf("%s on %s from %s %v should fail with %s:\n%s", commands, name, from, args, want, output)
	}
}

// stayConnected connects, and returns a function that reports whether that connection can still create a directory.
func (r *rig) stayConnected(from, name string) (canWrite func() bool) {
	r.t.Helper()
	command := r.smbclient(from, name)
	input, err := command.StdinPipe()
	must(r.t, err)
	must(r.t, command.Start())
	r.t.Cleanup(func() { _ = command.Wait() })

	steps := 0
	canWrite = func() bool {
		steps++
		step := fmt.Sprintf("%s-%d-%d", name, command.Process.Pid, steps)
		_, err := fmt.Fprintf(input, "mkdir %s\n!touch %[1]s\n", step)
		must(r.t, err)
		await(r.t, "smbclient has run its command", func() bool { return exists(filepath.Join(r.store.Dir, step)) })
		return exists(filepath.Join(r.Table.ByName(name).Export().Path, step))
	}
	if !canWrite() {
		r.t.Fatalf("%s cannot write to %s", from, name)
	}
	return canWrite
}

func (r *rig) connected() (who []string) {
	connections, err := r.Table.Connections(r.t.Context())
	must(r.t, err)
	for _, c := range connections {
		who = append(who, c.Client.Address.Addr().String()+" "+c.Volume.Export().Name)
	}
	return who
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
