package server

import (
	"os"
	"regexp"
	"strconv"
	"testing"
)

func TestTheUnitAllowsAllThreadsThatTheServerMayStart(t *testing.T) {
	unit, err := os.ReadFile("../deploy/systemd/stowage.service")
	match := regexp.MustCompile(`(?m)^TasksMax=(\d+)$`).FindSubmatch(unit)
	if match == nil {
		t.Fatalf("the unit has no TasksMax: %v", err)
	}
	if tasks, _ := strconv.Atoi(string(match[1])); tasks <= maxThreads {
		t.Errorf("TasksMax is %d, and a hung pool may hold up to %d threads", tasks, maxThreads)
	}
}
