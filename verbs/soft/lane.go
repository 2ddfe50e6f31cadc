package soft

import (
	"errors"
	"math/rand/v2"

	"golang.org/x/sys/unix"
)

const (
	// laneCount source ports keep apart the QPs of any one RSS set, which a receiver's GRO would
	// otherwise merge before it steers them. They also spread the load over the underlay's own queues.
	laneCount = 64

	firstSourcePort = 0xC000
	portTries       = 64

	// laneBuffer is a limit, not a cost. It is large because the kernel charges to it whatever waits for
	// a dead host, and that must not hold up the live ones.
	laneBuffer = 16 << 20
)

// lane is a socket to send from. The zero value is not open yet.
type lane struct {
	fd   int
	port uint16
}

// open binds an unconnected socket that never fragments. Only such a one has predictable IPv4 ids,
// which the ICRC covers: 0, and k for segment k of a UDP_SEGMENT send.
func (l *lane) open(s *station) error {
	fd, err := s.socket(s.onDevice(),
		s.ip(unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER, unix.IP_PMTUDISC_DO),
		s.ip(unix.IP_RECVERR, unix.IPV6_RECVERR, 1), // or the kernel hides its queues' drops
		option{unix.SOL_SOCKET, unix.SO_RCVBUF, 0})
	if err != nil {
		return err
	}
	setBuffer(fd, unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, laneBuffer)
	for range portTries {
		port := firstSourcePort + rand.IntN(1<<16-firstSourcePort)
		if err = unix.Bind(fd, s.sockaddr(s.gid, port)); err == nil {
			*l = lane{fd: fd, port: uint16(port)}
			return nil
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	unix.Close(fd)
	return err
}
