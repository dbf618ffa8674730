package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// browser is headless Chromium on one appliance's page.
type browser struct {
	t      *testing.T
	ctx    context.Context
	server string

	mu       sync.Mutex
	messages []string // The console's errors and warnings.
}

func newBrowser(t *testing.T, appliance *rig.Appliance) *browser {
	need.Program(t, "chromium")
	program, _ := exec.LookPath("chromium")
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program), chromedp.UserDataDir(rig.TempDir(t)), chromedp.WindowSize(1280, 900),
		chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.WSURLReadTimeout(rig.Patience),
		chromedp.IgnoreCertErrors, // The appliance's CA is its own.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	}
	for _, feature := range []string{"quic", "background-networking", "component-update", "sync"} {
		options = append(options, chromedp.Flag("disable-"+feature, true))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*rig.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := &browser{t: t, ctx: ctx, server: appliance.Server}
	console := chromedp.Console(ctx)
	go func() {
		for message, err := range console {
			if err == nil && (message.Type == chromedp.ConsoleError || message.Type == chromedp.ConsoleWarning ||
				message.IsException()) {
				b.mu.Lock()
				b.messages = append(b.messages, message.String())
				b.mu.Unlock()
			}
		}
	}()
	return b
}

func (b *browser) console() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Join(b.messages, "\n")
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) open(path string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.server + path))
}

// eval returns the value of a JavaScript expression, as text.
func (b *browser) eval(format string, args ...any) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(format, args...)+")"))
	if err != nil {
		b.t.Fatalf("%s: %v", fmt.Sprintf(format, args...), err)
	}
	return text
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return b.eval("document.querySelector(%q).innerText", selector)
}

func (b *browser) sees(selector, want string) {
	b.t.Helper()
	if got := b.text(selector); !strings.Contains(got, want) {
		b.t.Fatalf("%s holds %q, want %q in it", selector, got, want)
	}
}

func (b *browser) navigate(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if _, err := chromedp.RunResponse(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// follow presses Enter on the link or button with this text. Focus keeps a refresh from replacing it.
func (b *browser) follow(label string) {
	b.t.Helper()
	b.eval(`[...document.querySelectorAll("a, button")].find(e => e.textContent.trim() == %q).focus()`, label)
	b.navigate(chromedp.KeyEvent("\r"))
}

func (b *browser) fill(name, text string) {
	b.t.Helper()
	b.eval("document.getElementById(%q).select()", name)
	b.do(chromedp.SendKeys(chromedp.ID(name), text))
}

func (b *browser) signIn(token string) {
	b.t.Helper()
	b.open("/")
	b.fill("token", token)
	b.follow("Sign in")
}
