#include "model/figure_fields.hpp"

namespace layermem {

template void wire::encode_onto(std::string&, const RankFigures&);
template void wire::encode_onto(std::string&, const SpaceFigures&);
template void wire::encode_onto(std::string&, const LayerFigures&);
template void wire::encode_onto(std::string&, const Provenance&);
template void wire::decode_field(protobuf::Reader&, Provenance&);
template void wire::decode_field(protobuf::Reader&, RankFigures&);
template void wire::decode_field(protobuf::Reader&, SpaceFigures&);
template void wire::decode_field(protobuf::Reader&, LayerFigures&);

}  // namespace layermem
