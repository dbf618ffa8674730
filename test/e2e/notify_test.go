package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/test/rig"
)

// startPrinting runs a program until the test ends. It returns a function that waits until the program has printed
// some text, and returns all that it has printed.
func startPrinting(t *testing.T, command *exec.Cmd) (awaitText func(string) string) {
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	command.Stdout = output
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return func(text string) string {
		var printed []byte
		await.Until(t, command.Path+" has printed "+text, func() bool {
			printed, _ = os.ReadFile(output.Name())
			return strings.Contains(string(printed), text)
		})
		return string(printed)
	}
}

func TestEventsReachAMailServerAndAWebhook(t *testing.T) {
	t.Parallel()
	const python, secret = "/usr/bin/python3", "s3cret-word"
	need.That(t, exec.Command(python, "-c", "import aiosmtpd").Run() == nil, "python3-aiosmtpd")
	need.Program(t, "openssl")
	dir := t.TempDir()
	ca, key := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "key.pem")
	rig.Run(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj",
		"/CN=mail", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", ca)
	awaitMail := startPrinting(t, exec.Command(python, "testdata/mailserver.py", ca, key, secret))
	ports := strings.Fields(awaitMail("\n"))

	var hookWorks, hookTold atomic.Bool
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !hookWorks.Load() {
			http.Error(w, r.URL.String(), http.StatusBadGateway)
		} else if strings.Contains(string(body), `"kind":"volume.created"`) {
			hookTold.Store(true)
		}
	}))
	t.Cleanup(hook.Close)

	a := rig.Start(t, rig.Options{})
	add := func(name, url string, flags ...string) {
		file := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(file, []byte(url+"\r\n"), 0o600))
		a.CLI(append([]string{"notify", "add", name, "--url-file", file}, flags...)...)
	}
	mailURL := func(scheme, password, port string) string {
		return fmt.Sprintf("%s://box:%s@127.0.0.1:%s?from=box@example.com&to=%[1]s@example.com", scheme, password, port)
	}
	add("starttls", mailURL("smtp", secret, ports[0]), "--ca-file", ca, "--severity", "info")
	add("tls", mailURL("smtps", secret, ports[1]), "--ca-file", ca)
	a.CLI("notify", "test")
	awaitMail("['smtps@example.com'] Stowage on ")
	add("untrusted", mailURL("smtp", secret, ports[0]))
	refusedWith(t, a, "certificate", "notify", "test", "untrusted")
	add("wrong", mailURL("smtp", "not-"+secret, ports[0]), "--ca-file", ca)
	refusedWith(t, a, "535", "notify", "test", "wrong")
	a.CLI("notify", "remove", "untrusted")
	a.CLI("notify", "remove", "wrong")

	add("hook", hook.URL+"/"+secret, "--severity", "info")
	awaitEvent := startPrinting(t, a.Command("events", "--follow", "-o", "json"))
	awaitEvent("notify.added")
	createOpen(a, "db", "--type", "block", "--size", "16MiB")
	awaitMail(`volume "db" was created`)
	awaitMail(`receiver "hook" is not receiving events`)
	findings, err := a.TryCLI("doctor")
	require.Error(t, err)
	require.Contains(t, findings+err.Error(), "502 Bad Gateway")
	shown := a.CLI("notify", "list", "-o", "json") + findings

	a.Stop()
	hookWorks.Store(true)
	a.Start()
	await.Until(t, "the webhook has been told what it missed", hookTold.Load)
	a.CLI("volume", "resize", "db", "32MiB")
	shown += awaitEvent("volume.resized") + a.Log() + awaitMail("was resized")
	require.True(t, !strings.Contains(shown, secret), "the secret is in:\n%s", shown)
}
