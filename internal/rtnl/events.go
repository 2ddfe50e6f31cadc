// Package rtnl asks the kernel about addresses and neighbours, and reports changes to links, addresses and routes.
package rtnl

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Events is a subscription to rtnetlink groups, in the network namespace of the thread that made it.
type Events struct {
	file   *os.File
	conn   syscall.RawConn
	buffer []byte
}

// Event is one notification. Type unix.NLMSG_OVERRUN means that some were lost.
type Event struct {
	Type uint16
	Data []byte // valid only during the call
}

// Concerns reports whether a link or address event, or a lost one, may be about an interface.
func (e Event) Concerns(ifindex int) bool {
	const indexOffset = 4 // in both ifinfomsg and ifaddrmsg
	switch e.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK, unix.RTM_NEWADDR, unix.RTM_DELADDR:
		return len(e.Data) >= indexOffset+4 && int(native.Uint32(e.Data[indexOffset:])) == ifindex
	}
	return e.Type == unix.NLMSG_OVERRUN
}

// Subscribe starts to collect the events of groups, which are unix.RTNLGRP constants.
func Subscribe(groups ...int) (*Events, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	address := &unix.SockaddrNetlink{Family: unix.AF_NETLINK}
	for _, group := range groups {
		address.Groups |= 1 << (group - 1)
	}
	if err := unix.Bind(fd, address); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("subscribe to netlink events: %w", err)
	}
	e := &Events{file: os.NewFile(uintptr(fd), "netlink"), buffer: make([]byte, 32<<10)}
	e.conn, err = e.file.SyscallConn()
	return e, err
}

// Drain passes on the events that have been collected, and does not wait for more.
func (e *Events) Drain(handle func(Event)) error {
	var err error
	closed := e.conn.Control(func(fd uintptr) { err = e.drain(int(fd), handle) })
	return errors.Join(closed, err)
}

// Follow passes on events as they come, until Close or a failure.
func (e *Events) Follow(handle func(Event)) error {
	var err error
	_ = e.conn.Read(func(fd uintptr) bool { // fails only by Close
		err = e.drain(int(fd), handle)
		return err != nil
	})
	return err
}

func (e *Events) drain(fd int, handle func(Event)) error {
	for {
		n, err := unix.Read(fd, e.buffer)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return fmt.Errorf("read netlink events: %w", err)
		}
		var messages []syscall.NetlinkMessage
		if err == nil {
			messages, err = syscall.ParseNetlinkMessage(e.buffer[:n])
		}
		if err != nil {
			handle(Event{Type: unix.NLMSG_OVERRUN})
		}
		for _, m := range messages {
			handle(Event{Type: m.Header.Type, Data: m.Data})
		}
	}
}

// Close ends the subscription, and any Follow.
func (e *Events) Close() error { return e.file.Close() }
