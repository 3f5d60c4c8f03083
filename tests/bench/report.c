/* Prints the tables that several sections share. */
#include "bench.h"

const char *format_verdict(bool is_met) { return is_met ? "" : " MISSED"; }

/* Runs of the same code differ by a few percent, so only a larger loss is marked. */
void end_row(timing ours, double baseline_target) {
    if (ours.baseline_seconds) {
        const double times = ours.baseline_seconds / ours.seconds;
        printf(" | %.2f times the baseline%s", times, times < 0.95 ? " SLOWER" : "");
        if (baseline_target && is_baseline_version("0.2.0"))
            printf("; target %g%s", baseline_target, format_verdict(times >= baseline_target));
    }
    putchar('\n');
}

void print_memory(timing ours, double target) {
    printf(" | %5.1f MiB", ours.peak_memory / MIB);
    if (ours.baseline_peak_memory)
        printf(" (baseline %.1f)", ours.baseline_peak_memory / MIB);
    if (target)
        printf("; target %g%s", target, format_verdict(ours.peak_memory < target * MIB));
}

void print_time_heading(const char *title) {
    printf("\n%-46s %6s %7s %6s %7s", title, "MB", "ms", "MB/s", "ns each");
}

void print_time(const char *label, size_t count, timing ours) {
    printf("%-46s %6.1f %7.1f %6.0f", label, ours.bytes / 1e6, ours.seconds * 1e3,
           get_megabytes_per_second(ours));
    if (count > 1)
        printf(" %7.1f", get_nanoseconds_each(ours, count));
    else
        printf(" %7s", "");
}

void print_heading(const char *title) {
    print_time_heading(title);
    printf(" | %6s %7s %6s | %5s\n", "MB", "HotSpot", "MB/s", "times");
}

void print_row(const char *label, const heap *h, timing ours, timing hotspot, double target) {
    print_time(label, h->count, ours);
    if (hotspot.seconds) {
        const double times = hotspot.seconds / ours.seconds;
        const double rate = get_megabytes_per_second(ours) / get_megabytes_per_second(hotspot);
        printf(" | %6.1f %7.1f %6.0f | %5.1f by time, %.1f by MB/s", hotspot.bytes / 1e6,
               hotspot.seconds * 1e3, get_megabytes_per_second(hotspot), times, rate);
        if (target)
            printf("; target %g%s", target, format_verdict(times >= target && rate >= target));
    }
    end_row(ours, 0);
}

void print_ratio_heading(const char *title) {
    print_time_heading(title);
    printf(" | %5s\n", "ratio");
}

void print_ratio_row(const char *label, size_t count, timing ours, timing base, double target) {
    const double ratio = ours.seconds / base.seconds;
    print_time(label, count, ours);
    printf(" | %5.2f", ratio);
    if (target)
        printf("; target %g%s", target, format_verdict(ratio <= target));
    end_row(ours, 0);
}
