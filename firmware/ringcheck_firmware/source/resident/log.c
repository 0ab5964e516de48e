#include <stdarg.h>

#include "device.h"

static uint32_t position;

static void put_character(char character) {
    device.control->log.text[position++ % RC_LOG_BYTES] = (uint8_t)character;
}

static void put_number(uint32_t value, uint32_t base) {
    uint32_t weight = 1;
    while (value / weight >= base) {
        weight *= base;
    }
    for (; weight != 0; weight /= base) {
        put_character("0123456789abcdef"[value / weight % base]);
    }
}

void log_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    position = device.control->log.written_bytes;
    for (; *format != '\0'; format++) {
        if (*format != '%') {
            put_character(*format);
        } else if (*++format == 's') {
            for (const char *text = va_arg(arguments, const char *); *text != '\0'; text++) {
                put_character(*text);
            }
        } else {
            put_number(va_arg(arguments, unsigned), *format == 'x' ? 16 : 10);
        }
    }
    va_end(arguments);
    put_character('\n');
    cpu_fence();
    device.control->log.written_bytes = position;
}
