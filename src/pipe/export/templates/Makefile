# Builds the program NAME. In your own program, use NAME.h, $(OBJECTS) and $(LIBRARIES).

CFLAGS ?= -O2 -Wall -Wextra
OBJECTS = @objects@
LIBRARIES = @libraries@

NAME: main.o $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ main.o $(OBJECTS) $(LIBRARIES) $(LDLIBS)

main.o NAME.o: %.o: %.c NAME.h
	$(CC) -std=c99 $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

clean:
	$(RM) NAME main.o NAME.o

.PHONY: clean
