package main

import (
	"fmt"

	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/ipoib"
)

// advise says what to check when nothing has ever been heard. What was dropped on arrival, counted by
// reason, shows that the fabric works, and usually names the cause.
func advise(s *ipoib.Snapshot, dropped map[string]uint64) (checks []string) {
	if !s.Unanswered || !s.Carrier {
		return nil
	}
	for _, clue := range []struct {
		reason drop.Reason
		check  string
	}{
		{drop.RxBadPKey, fmt.Sprintf("the other hosts use our P_Key, %v", s.Port.PKey)},
		{drop.RxBadQKey, fmt.Sprintf("the other hosts use our Q_Key, 0x%08x", s.QKey)},
		{drop.RxNotAllowed, "--allow or --peer covers the other hosts' underlay addresses"},
		{drop.RxBadICRC, "no NAT or faulty link changes datagrams on the way"},
	} {
		if n := dropped[clue.reason.String()]; n > 0 {
			checks = append(checks, fmt.Sprintf("%s: %d dropped as %v", clue.check, n, clue.reason))
		}
	}
	checks = append(checks, fmt.Sprintf("another host runs IPoIB with P_Key %v and Q_Key 0x%08x", s.Port.PKey, s.QKey))
	if s.Port.InfiniBand {
		return append(checks, "it has joined the same broadcast group, and one of you is a full member: see `goipoib sa`")
	}
	multicast := "the network passes multicast; a switch that snoops IGMP or MLD needs a querier"
	if s.Provider == "soft" {
		multicast += "; without multicast, use --peer"
	}
	return append(checks,
		fmt.Sprintf("it can ping our underlay address, %v", s.Port.GID.Addr()),
		fmt.Sprintf("no firewall drops UDP port 4791: run `goipoib doctor --device %s` here, and doctor there too", s.Port.Device),
		multicast)
}
