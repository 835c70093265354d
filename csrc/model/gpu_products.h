// The names of NVIDIA's GPUs, as POSIX regular expressions in lower case. A space stands for any gap, or none.
// tests/data/gpu-names.tsv has the driver's own list, which the tests hold these to.
#pragma once

#include <array>
#include <string_view>

namespace gpushim::rules {

struct Products {
  std::array<int, 4> archs;  // several where one name was given to chips of several kinds; 0 for the rest
  std::string_view pattern;
};

// The longest match wins.
inline constexpr auto products = std::to_array<Products>({
    {{30},
     "k[128]|k10|k340|k520|8[12]0m|gt (645m|650m|740|745[am]|75[05]m|640m( le)?)|gtx (645|6[5-9]0|7[67]0|760a)|"
     "gtx (6[68]0|7[6-8]0|7[67]5|8[78]0)m|gtx 6(7[05]|80)mx|nvs 510|quadro 410|k[1-5][01]00m|k[245]000|k2000d|k420|"
     "k4200|k500m|k600"},
    {{30, 35}, "710a|gt (6[34]0|730|7[34]0m)"},
    {{30, 50}, "gtx 860m"},
    {{35},
     "k20([cms]|xm?)?|k40([cmst]|st)?|k[56]10m|k5200|k6000|710m|730a|805a|810a|825m|910m|920[am]|"
     "gt (635|7[12]0|720m|7[34]0a|735m)|gtx 780|gtx titan( black| z)?"},
    {{37}, "k80"},
    {{50},
     "m10|(8[34]0|9[34]0|945)[am]|845m|9[2-4]0mx|gtx 745|gtx 750 ti|(gtx )?(8|9)[56]0[am]|mx1[13]0|nvs 810|"
     "k(1200|2200|620)|k(2200|620)m|m([12]000|[56]00)m|m1200|m[56]20"},
    {{50, 52}, "gtx 750"},
    {{52}, "m[46]0?|m[2-6]000|m[3-5]000m|m2200|m5500|(gtx )?9[5-8]0|(gtx )?9(65|[78]0)m|gtx titan x"},
    {{60}, "g?p100"},
    {{61},
     "p40?|p6|p[456]00|p[56]20|p[1-6][02]00|p10[46]-[0-9]{3}|(gtx )?10[5-8]0|gt 10[13]0|mx(150|2[35]0|3[35]0)|"
     "titan xp|titan x [(]?pascal|matrox d-series d14[58]0"},
    {{70}, "g?v100s?|v100dx?|titan v|pg50[03]-216"},
    {{72}, "xavier"},
    {{75},
     "(rtx )?t(4g?|10)|grid rtx [68]000|t[456]00|t400e|t550|t[12]000|t1200|(gtx )?16[356]0|(rtx )?20[6-8]0|titan "
     "rtx|quadro rtx [3-8]000|"
     "rtx 8000|"
     "mx[45]50|cmp [345]0hx|dgx display|matrox d-series d24[58]0"},
    {{80}, "a100[dx]?|a30x?|ax?800|rtx a800|pg50[69]-[0-9]{3}|cmp 170hx"},
    {{86}, "a10[gm]?|a16|a2|a40|(rtx )?30[5-9]0|rtx 2050|(rtx )?a([1-6][05]00h?|[45]00)|mx570( a)?|cmp [79]0hx"},
    {{87}, "orin"},
    {{89}, "l[24]|l20|l40( [gs])?|(rtx )?40[5-9]0( d)?|rtx 3050 a|(rtx )?a?([1-6][05]00e?|5880|500)( sff)? ada"},
    {{90}, "h20|h100l?|h200|h800|gh200"},
    {{100}, "b100|g?b200|drive p2021"},
    {{103}, "g?b300"},
    {{110}, "thor"},
    {{120}, "(rtx )?50[5-9]0( d)?|(rtx )?pro ([1-6][05]00d?|500)|rtx 6000 d"},
    {{121}, "gb10|dgx spark|rtx spark( n1x)?|n1x"},
});

// What may follow any name. Letters before a virtual GPU's profile tell the boards of one chip apart, as in H100XM-80C.
inline constexpr std::string_view name_endings = "ti|s|([cdlp]|d?x|x[lms])[_-][0-9]{1,3}([abcq]|b4|cme)?";

// Without their embedded parts.
inline constexpr auto generations = std::to_array<Products>({
    {{30, 35, 37}, "kepler"},
    {{50, 52}, "maxwell"},
    {{60, 61}, "pascal"},
    {{70}, "volta"},
    {{75}, "turing"},
    {{80, 86}, "ampere"},
    {{89}, "ada( lovelace)?|lovelace"},
    {{90}, "(grace )?hopper"},
    {{100, 103, 120, 121}, "blackwell"},
    {{103}, "blackwell ultra"},
    {{107}, "(vera )?rubin"},
});

// The rest of a name as nvidia-smi, Slurm and clouds print it: brands, forms, memory, a virtual GPU's share, a MIG
// instance, an index, a UUID and sockets.
inline constexpr std::string_view filler_words =
    "nvidia|geforce|tesla|quadro|grid|jetson|agx|nano|nx|nvgpu|ti|super|boost|oem|se|v2|laptop|embedded|gpu|generation|"
    "workstation|server|edition|hgx|dgx|superchip|tensor core|mega|collectors|jhh special|"
    "with|max-q|design|active|ac|lc|ls|dc|sff|pcie|nvl[0-9]*|nvl (36|72)|sxm[0-9]?|"
    "dgxs|fhhl|hbm[0-9]e?|3e|[0-9]+[[:blank:]]?(g|gi?b|gb-h|mib)|[0-9]+[cq]|[0-9]+-bit|[0-9]+-core blackwell rtx|"
    "(mig )?[0-9]g[.][0-9]+gb|gpu[[:blank:]][0-9]+:|uuid: gpu-[0-9a-f-]{36}|s:[0-9,-]+";

}  // namespace gpushim::rules
