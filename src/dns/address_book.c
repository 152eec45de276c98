#include "dns/address_book.h"

#include <stdlib.h>

struct known_address *address_book_find(const struct address_book *book,
                                        const union address *address)
{
    for (size_t i = 0; i < book->count; i++) {
        if (address_same_ip(&book->entries[i].address, address))
            return &book->entries[i];
    }
    return NULL;
}

void address_book_update(struct address_book *book, const union address *addresses, size_t count,
                         unsigned patience)
{
    book->entries = xrealloc(book->entries, (book->count + count + 1) * sizeof(*book->entries));
    for (size_t i = 0; i < book->count; i++)
        book->entries[i].misses++;
    for (size_t i = 0; i < MIN(count, MAX_HOST_ADDRESSES); i++) {
        struct known_address *known = address_book_find(book, &addresses[i]);
        if (known)
            known->misses = 0;
        else
            book->entries[book->count++] = (struct known_address){.address = addresses[i]};
    }
    size_t kept = 0;
    book->current = 0;
    for (size_t i = 0; i < book->count; i++) {
        book->current += book->entries[i].misses == 0;
        if (book->entries[i].misses < patience)
            book->entries[kept++] = book->entries[i];
    }
    book->count = kept;
}

static void select_addresses(const struct address_book *book, sa_family_t family,
                             struct address_list *selected)
{
    selected->count = 0;
    for (size_t i = 0; i < book->count; i++) {
        const struct known_address *known = &book->entries[i];
        if (known->misses == 0 && known->address.any.sa_family == family)
            selected->addresses[selected->count++] = known->address;
    }
}

static void append_nth(struct address_list *order, const struct address_list *family, size_t nth,
                       unsigned turn)
{
    if (nth < family->count)
        order->addresses[order->count++] = family->addresses[(nth + turn) % family->count];
}

void address_book_dial_order(struct address_book *book, struct address_list *order)
{
    struct address_list v6, v4;
    select_addresses(book, AF_INET6, &v6);
    select_addresses(book, AF_INET, &v4);
    order->count = 0;
    for (size_t nth = 0; nth < MAX(v6.count, v4.count); nth++) {
        append_nth(order, &v6, nth, book->turn);
        append_nth(order, &v4, nth, book->turn);
    }
    book->turn++;
}

void address_book_clear(struct address_book *book)
{
    free(book->entries);
    *book = (struct address_book){0};
}
