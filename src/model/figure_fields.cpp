#include "model/figure_fields.hpp"

namespace layermem {

template void wire::encode_onto(std::string&, const RankFigures&);
template void wire::encode_onto(std::string&, const SpaceFigures&);
template void wire::encode_onto(std::string&, const LayerFigures&);
template void wire::encode_onto(std::string&, const Provenance&);
template void wire::decode_field(protozero::pbf_reader&, Provenance&);
template void wire::decode_field(protozero::pbf_reader&, RankFigures&);
template void wire::decode_field(protozero::pbf_reader&, SpaceFigures&);
template void wire::decode_field(protozero::pbf_reader&, LayerFigures&);

}  // namespace layermem
