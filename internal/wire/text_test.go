package wire

import (
	"bytes"
	"testing"
)

func TestTheFirstControlCharacterIsFoundAtAnyOffsetAmongAnyBytes(t *testing.T) {
	isControl := func(c int) bool { return c < ' ' || c == 0x7f }
	for around := range 256 {
		for c := range 256 {
			for at := range 19 {
				text := bytes.Repeat([]byte{byte(around)}, 19)
				text[at] = byte(c)
				want := 0
				for want < len(text) && !isControl(int(text[want])) {
					want++
				}
				if got := untilControl(string(text)); got != want {
					t.Fatalf("untilControl(%q) = %d, want %d", text, got, want)
				}
			}
		}
	}
}
