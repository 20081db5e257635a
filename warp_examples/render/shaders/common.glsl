// Everything is drawn in view space: the eye is at the origin and looks along -z.
uniform vec2 focal;      // the projection's scale in x and y
uniform vec2 clip;       // near and far
uniform vec2 resolution;

const vec3 LIGHT = vec3(-0.42, 0.68, 0.60);

vec4 project(vec3 p) {
    return vec4(p.xy * focal, (-p.z * (clip.y + clip.x) - 2.0 * clip.y * clip.x) / (clip.y - clip.x), -p.z);
}

float depth_of(float distance) { return clip.y * (distance - clip.x) / (distance * (clip.y - clip.x)); }

float distance_of(float depth) { return clip.y * clip.x / (clip.y - depth * (clip.y - clip.x)); }

// The direction through a pixel, scaled so that z is -1.
vec3 ray_through(vec2 pixel) { return vec3((2.0 * pixel / resolution - 1.0) / focal, -1.0); }
