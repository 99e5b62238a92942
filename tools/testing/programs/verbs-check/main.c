// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Pairs two processes and runs the named cases in both. */

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "check.h"

/* Bounds every wait of a case. */
#define CASE_SECONDS 240

bool initiator;
struct ibv_context *context;
bool is_roce;
int gid_index;

static struct {
	const char *name;
	void (*run)(void);
} cases[256];
static size_t case_count;
static const char *current = "start";
static int peer;
static struct in6_addr own_address;

void add_case(const char *name, void (*run)(void))
{
	MUST(case_count < ARRAY_SIZE(cases));
	cases[case_count].name = name;
	cases[case_count++].run = run;
}

void fail(const char *file, int line, const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s: %s: %s:%d: %s\n", current, initiator ? "initiator" : "target", file,
		line, text);
	_exit(1);
}

void exchange(const void *mine, void *theirs, size_t size)
{
	if (send(peer, mine, size, MSG_NOSIGNAL) != (ssize_t)size ||
	    recv(peer, theirs, size, MSG_WAITALL) != (ssize_t)size)
		FAIL("the other process has gone");
}

void meet(void)
{
	char token = 0;

	exchange(&token, &token, 1);
}

static int tcp_peer(const char *host, const char *port)
{
	struct addrinfo *address, wanted = { .ai_family = AF_INET6, .ai_flags = AI_V4MAPPED };
	int fd = socket(AF_INET6, SOCK_STREAM, 0), on = 1;
	struct sockaddr_in6 own;

	OK(getaddrinfo(host, port, &wanted, &address));
	if (initiator) {
		/* The target may not be listening yet. */
		while (connect(fd, address->ai_addr, address->ai_addrlen)) {
			EQUAL(errno, ECONNREFUSED);
			usleep(50000);
		}
	} else {
		OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
		OK(bind(fd, address->ai_addr, address->ai_addrlen));
		OK(listen(fd, 1));
		fd = accept(fd, NULL, NULL);
	}
	OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	OK(getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) }));
	own_address = own.sin6_addr;
	return fd;
}

static int forked_peer(void)
{
	int fds[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	initiator = fork() != 0;
	close(fds[!initiator]);
	return fds[initiator];
}

static void await_child(pid_t child)
{
	int status;

	MUST(waitpid(child, &status, 0) > 0);
	if (WIFSIGNALED(status))
		FAIL("%s", strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status))
		exit(1);
}

/* On RoCE, that of the address at which the peer knows us, or within a node the first for IPv4. */
static void choose_gid(void)
{
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;

	OK(ibv_query_port(context, PORT, &port));
	is_roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	for (; is_roce; gid_index++) {
		MUST(gid_index < port.gid_tbl_len);
		if (ibv_query_gid_ex(context, PORT, gid_index, &entry, 0) ||
		    entry.gid_type != IBV_GID_TYPE_ROCE_V2)
			continue;
		if (IN6_IS_ADDR_UNSPECIFIED(&own_address) ? IN6_IS_ADDR_V4MAPPED(&entry.gid) :
							    IN6_ARE_ADDR_EQUAL(&entry.gid, &own_address))
			return;
	}
}

static void run_case(const char *name)
{
	size_t index = 0;
	pid_t child;

	current = name;
	while (index < case_count && strcmp(cases[index].name, name))
		index++;
	if (index == case_count)
		FAIL("no such case");

	child = fork();
	if (!child) {
		alarm(CASE_SECONDS);
		context = MUST(ibv_open_device(MUST(MUST(ibv_get_device_list(NULL))[0])));
		choose_gid();
		cases[index].run();
		meet();
		_exit(0);
	}
	await_child(child);
	dprintf(STDOUT_FILENO, "%s: %s: ok\n", name, initiator ? "initiator" : "target");
}

int main(int argc, char **argv)
{
	bool local = argc > 2 && !strcmp(argv[1], "local");

	initiator = argc > 4 && !strcmp(argv[1], "initiator");
	if (!local && !initiator && (argc <= 4 || strcmp(argv[1], "target"))) {
		fputs("Usage: verbs-check initiator|target TARGET-ADDRESS TCP-PORT CASE...\n"
		      "       verbs-check local CASE...\nCases:\n", stderr);
		for (size_t index = 0; index < case_count; index++)
			fprintf(stderr, "  %s\n", cases[index].name);
		return 2;
	}

	alarm(CASE_SECONDS);
	peer = local ? forked_peer() : tcp_peer(argv[2], argv[3]);
	alarm(0);
	for (int index = local ? 2 : 4; index < argc; index++)
		run_case(argv[index]);
	if (local && initiator)
		await_child(-1);
	return 0;
}
