package e2e

import (
	"flag"
	"testing"

	"stowage.dev/stowage/test/powercut"
)

var (
	powerCuts = flag.Int("cuts", 15, "how many power cuts to make")
	powerSeed = flag.Uint64("seed", 1, "the seed of the power cuts")
)

func TestPowerCutsLoseNothingAcknowledged(t *testing.T) { powercut.Run(t, *powerCuts, *powerSeed) }
