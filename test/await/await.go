// Package await lets a test wait for a condition, however busy the machine is.
package await

import "time"

// T is what both testing.TB and rapid.T offer.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Until polls until holds returns true, and fails the test after a minute; what names the condition.
func Until(t T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}
